"""One loss, written in several ways."""

import pytest
import torch
from comparing import check, load

WAYS = {
    "enumerate": """
        def loss(codes, classes):
            quantization, pairwise = torch.tensor(0.0), torch.tensor(0.0)
            for i, a in enumerate(codes):
                quantization = quantization + torch.norm(torch.abs(a) - 1.0)
                if i == len(classes):
                    break
                for j, b in enumerate(codes[i + 1:], i + 1):
                    similar = 1.0 if classes[i] == classes[j] else 0.0
                    pull = similar * torch.norm(a - b)
                    pairwise = pairwise + pull + (1.0 - similar) * max(MARGIN - torch.norm(a - b), 0.0) * 0.5
            return 0.5 * quantization + pairwise
    """,
    "a module": """
        class Hashing(nn.Module):
            def __init__(self):
                super().__init__()
                self.margin, self.alpha = 3.0, 0.5

            def forward(self, codes, classes):
                total = 0
                for n, (a, own) in enumerate(zip(codes, classes)):
                    total += self.alpha * (a.abs() - 1).norm()
                    for b, other in zip(codes[n + 1:], classes[n + 1:]):
                        gap = (a - b).norm(p=2)
                        total += gap if own == other else 0.5 * torch.clamp(self.margin - gap, min=0)
                return total

        criterion = Hashing()

        def loss(codes, classes):
            return criterion(codes, classes)
    """,
    "index loops": """
        def loss(codes, classes):
            n = codes.size(0)
            total = torch.zeros(())
            for i in range(n):
                total = total + 0.5 * torch.linalg.norm(codes[i].abs() - 1)
            for i in range(n - 1):
                for j in range(i + 1, n):
                    gap = torch.dist(codes[i, :], codes[j, :])
                    if classes[i].item() == classes[j].item():
                        total = total + gap
                    elif gap < MARGIN:
                        total = total + (MARGIN - gap) / 2
            return total
    """,
    "early returns": """
        def term(a, b, same):
            gap = torch.norm(a - b)
            if same:
                return gap
            if gap >= MARGIN:
                return 0.0
            return 0.5 * (MARGIN - gap)

        def loss(codes, classes):
            pairs = itertools.combinations(range(len(codes)), 2)
            total = sum(term(codes[i], codes[j], classes[i] == classes[j]) for i, j in pairs)
            return total + 0.5 * sum(torch.norm(code.abs() - 1) for code in codes)
    """,
    "j < i": """
        def loss(codes, classes):
            total = 0.0
            for i, a in enumerate(codes):
                total += 0.5 * torch.norm(torch.abs(a) - 1)
                for j, b in enumerate(codes):
                    if not j < i:
                        continue
                    same = float(classes[i] == classes[j])
                    total += same * torch.norm(a - b) + (1 - same) * 0.5 * F.relu(MARGIN - torch.norm(a - b))
            return total
    """,
    "a stacked list": """
        def loss(codes, classes):
            terms = []
            for i in range(len(codes)):
                terms.append(0.5 * (codes[i].abs() - 1).norm())
                for j in range(i):
                    gap = (codes[i] - codes[j]).norm()
                    if classes[i] != classes[j]:
                        terms.append(0.5 * (MARGIN - gap).clamp_min(0))
                    else:
                        terms.append(gap)
            return torch.stack(terms).sum()
    """,
}


@pytest.mark.parametrize("way", WAYS)
def test_it_is_batched_and_right_at_duplicates(way):
    module = load(WAYS[way])
    module.MARGIN = 3.0
    codes, classes = torch.randn(9, 5, requires_grad=True), torch.randint(3, (9,))
    fast = check(module.loss, codes, classes)
    assert "pair_distances" in fast.code
    torch.testing.assert_close(fast(codes, classes), reference(codes, classes))
    repeated = codes.detach()[[0, 1, 0, 1, 2, 2, 3]].requires_grad_()
    assert fast.agrees(repeated, torch.tensor([0, 1, 0, 2, 1, 1, 0]))
    assert fast.agrees(torch.zeros(4, 5, requires_grad=True), classes[:4])


def reference(codes, classes):
    i, j = torch.triu_indices(len(codes), len(codes), 1)
    gaps = torch.pdist(codes)
    terms = torch.where(classes[i] == classes[j], gaps, 0.5 * (3.0 - gaps).clamp(min=0))
    return terms.sum() + 0.5 * (codes.abs() - 1).norm(dim=1).sum()
