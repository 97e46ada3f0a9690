"""FSDP2's policy as a pydantic model."""

from typing import Annotated, Any

import torch
from pydantic import BaseModel, ConfigDict, PlainSerializer, PlainValidator, WithJsonSchema
from torch.distributed.fsdp import MixedPrecisionPolicy

from ._presets import PyTorchDtypes

_Dtype = Annotated[
    PyTorchDtypes,
    PlainValidator(lambda value: PyTorchDtypes(value)),
    PlainSerializer(lambda member: member.name, when_used="json"),
    WithJsonSchema({"type": "string", "enum": [member.name for member in PyTorchDtypes]}),
]


class FSDP2MixedPrecisionSettings(BaseModel):
    """The fields of torch's `MixedPrecisionPolicy`, in which a dtype of None means no cast.

    In JSON, each dtype is the name of a member of PyTorchDtypes.
    """

    model_config = ConfigDict(extra="forbid", validate_assignment=True)

    param_dtype: _Dtype | None
    reduce_dtype: _Dtype | None
    output_dtype: _Dtype | None = None
    cast_forward_inputs: bool = True

    def __init__(self, *dtypes: Any, **fields: Any) -> None:
        if len(dtypes) > 2:
            raise TypeError("Only param_dtype and reduce_dtype go by position. Name the others.")
        super().__init__(**dict(zip(type(self).model_fields, dtypes, strict=False)), **fields)

    def __setstate__(self, state: dict[Any, Any]) -> None:
        """A stored pickle may be older than the fields that have defaults."""
        fields = vars(self.model_construct(**state["__dict__"]))
        super().__setstate__({**state, "__dict__": fields})

    @property
    def fsdp2_policy(self) -> MixedPrecisionPolicy:
        return MixedPrecisionPolicy(
            param_dtype=_torch_dtype(self.param_dtype),
            reduce_dtype=_torch_dtype(self.reduce_dtype),
            output_dtype=_torch_dtype(self.output_dtype),
            cast_forward_inputs=self.cast_forward_inputs,
        )


def _torch_dtype(member: PyTorchDtypes | None) -> torch.dtype | None:
    return None if member is None else member.value
