"""What a model takes and gives, as a program that runs it sees that. Shapes leave out the batch."""

from dataclasses import asdict

from weaklink.remote.info import ModelInfo
from weaklink.schema import Schema


class Output(Schema):
    name: str
    dtype: str
    shape: tuple[int, ...]
    # "softmax" or "sigmoid" if it ends in one, and otherwise empty.
    squashed_by: str


class Interface(Schema):
    input_dtype: str
    # A size of 0 is free.
    declared_shape: tuple[int, ...]
    outputs: list[Output]

    @classmethod
    def of(cls, info: ModelInfo) -> "Interface":
        outputs = [Output(**asdict(output)) for output in info.outputs]
        return cls(
            input_dtype=info.input_dtype, declared_shape=info.declared_shape, outputs=outputs
        )
