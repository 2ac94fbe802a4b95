"""The twin of models.Recommender."""

from torch import Tensor, nn


class Rater(nn.Module):
    def __init__(self, users: int, items: int, width: int, ratings: int) -> None:
        super().__init__()
        self.users = nn.Embedding(users, width, sparse=True)
        self.items = nn.Embedding(items, width, sparse=True)
        self.head = nn.Linear(width, ratings)

    def forward(self, pairs: Tensor) -> Tensor:
        return self.head(self.users(pairs[:, 0]) * self.items(pairs[:, 1] % self.items.num_embeddings))
