"""FSDP2's two dtypes as a pydantic model."""

from typing import Annotated, Any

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
    """In JSON, each dtype is the name of a member of PyTorchDtypes."""

    model_config = ConfigDict(extra="forbid", validate_assignment=True)

    param_dtype: _Dtype
    reduce_dtype: _Dtype

    def __init__(self, *dtypes: Any, **fields: Any) -> None:
        if len(dtypes) > 2:
            raise TypeError("FSDP2MixedPrecisionSettings takes param_dtype and reduce_dtype.")
        super().__init__(**dict(zip(type(self).model_fields, dtypes, strict=False)), **fields)

    @property
    def fsdp2_policy(self) -> MixedPrecisionPolicy:
        return MixedPrecisionPolicy(self.param_dtype.value, self.reduce_dtype.value)
