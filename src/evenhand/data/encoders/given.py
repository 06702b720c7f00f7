"""The user's own embeddings, used as they are."""

from evenhand.data.content import Content
from evenhand.data.encoders.base import Encoder, Spec, Vectors
from evenhand.errors import EvenhandError


def given_spec(content: Content) -> Spec:
    return {"type": "given", "name": "your embeddings", "dimensions": content.only().shape[1]}


class GivenEncoder(Encoder):
    def encode(self, content: Content) -> Vectors:
        vectors = content.only()
        if vectors.shape[1] != self.spec["dimensions"]:
            raise EvenhandError(
                f"These embeddings have {vectors.shape[1]} values where {self.spec['dimensions']} "
                "are expected. Make them with the same model as the first."
            )
        return vectors
