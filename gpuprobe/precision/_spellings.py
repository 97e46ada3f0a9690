"""What Lightning's `precision` and accelerate's `mixed_precision` mean, as names of presets."""

# Under FSDP both libraries reduce in the 16-bit type, so none of these is Megatron's preset.
# accelerate's "fp16" and "bf16", which is Lightning's too, are found as the presets' own names.
_PRESETS = {
    "16-mixed": "FP_16",
    "16": "FP_16",
    "bf16-mixed": "BF_16",
    "32-true": "FP_32",
    "32": "FP_32",
    "no": "NO_MIXED_PRECISION",
}

_WEIGHTS = "stores the weights in {0}, and no preset converts them. Call model.to(torch.{0})"
_FP8 = "needs the fp8 layers of Transformer Engine or torchao, and no preset puts them in."
_REFUSALS = {
    "16-true": _WEIGHTS.format("float16") + " and use 'no', or keep fp32 with '16-mixed'.",
    "bf16-true": _WEIGHTS.format("bfloat16") + " and use 'no', or keep fp32 with 'bf16-mixed'.",
    **dict.fromkeys(("64-true", "64"), _WEIGHTS.format("float64") + " and use 'no'."),
    **dict.fromkeys(
        ("fp8", "transformer-engine"), f"{_FP8} Use that library, or 'bf16-mixed' without fp8."
    ),
    "transformer-engine-float16": f"{_FP8} Use that library, or '16-mixed' without fp8.",
    "false": "is how YAML reads a bare no. Write 'no' in quotes.",
}


def preset_name(spelling: str) -> str | None:
    """None if it is not theirs, and a ValueError if no preset does what it means."""
    if reason := _REFUSALS.get(spelling.lower()):
        raise ValueError(f"The precision {spelling!r} {reason}")
    return _PRESETS.get(spelling.lower())
