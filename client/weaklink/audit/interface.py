"""A model's input and outputs, as a program that runs it sees them. Shapes leave out the batch."""

from dataclasses import asdict

from weaklink.remote.info import ModelInfo
from weaklink.schema import Schema


class Output(Schema):
    name: str
    dtype: str
    shape: tuple[int, ...]
    # The function that the output ends in, which is "softmax", "sigmoid" or empty.
    squashed_by: str


class Interface(Schema):
    # The type of the input's values. It is empty if it is not known.
    input_dtype: str
    # The shape that the model's file gives its input. A size of 0 is free.
    declared_shape: tuple[int, ...]
    # The outputs are null if they are not known.
    outputs: list[Output] | None

    @classmethod
    def of(cls, info: ModelInfo) -> "Interface":
        outputs = [Output(**asdict(output)) for output in info.outputs]
        return cls(
            input_dtype=info.input_dtype, declared_shape=info.declared_shape, outputs=outputs
        )
