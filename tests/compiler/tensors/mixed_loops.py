"""Loops over tensors that also use lists, NumPy, datasets or running totals. Parameters are as in `loops`."""
# ruff: noqa: B905

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.distributions import Categorical, Normal


def counts_in_a_list(labels):
    counts = [0] * 3
    for i in range(len(labels)):
        counts[labels[i]] += 1
    return counts


def hits_in_a_list(plain, labels):
    hits, seen = [0.0 for _ in range(3)], [0] * 3
    for row, label in zip(plain, labels):
        k = label.item()
        seen[k] += 1
        if row.argmax() == label:
            hits[k] += 1
    return hits, seen


def confusion_in_lists(plain, labels):
    table = [[0] * 4 for _ in range(3)]
    for row, label in zip(plain, labels):
        table[int(label)][int(row.argmax())] += 1
    return table


def confusion_in_numpy(plain, labels):
    table = np.zeros((3, 4), dtype=np.int64)
    for row, label in zip(plain, labels):
        table[label, row.argmax()] += 1
    return table


def stored_list_beside_rows(plain, labels):
    counts, rows = [0] * 3, []
    for i in range(len(plain)):
        counts[int(labels[i])] += 1
        rows.append([float(value) for value in plain[i]])
    return counts, rows


def table_of_lists(plain):
    return [[(a @ b).item() for b in plain] for a in plain]


def ragged_lists(plain, labels):
    return [[j for j in range(len(plain)) if labels[j] == labels[i] and plain[j, 0] > 0] for i in range(len(plain))]


def stacked_twice(x, y):
    return torch.stack([torch.stack([(a * b).sum() for b in y]) for a in x])


def rows_as_arrays(plain, layer):
    rows = []
    for row in plain:
        rows.append(layer(row).detach().cpu().numpy())
    return np.array(rows)


def numpy_between(plain):
    total = 0.0
    for row in plain:
        values = row.numpy()
        total += float(np.sum(np.abs(values - values.mean())))
    return total


def from_an_array(array, w):
    return torch.stack([torch.from_numpy(row).float() @ w for row in array])


def running_total(x):
    total, out = torch.zeros(4), []
    for row in x:
        total = total + row * row
        out.append(total.sqrt())
    return torch.stack(out), total


def average_precision(plain, labels):
    hits, area = 0, 0.0
    for rank, i in enumerate(torch.argsort(plain[:, 0], descending=True)):
        if labels[i] == 0:
            hits += 1
            area += hits / (rank + 1)
    return area, hits


def packed(x, labels):
    out, k = torch.zeros(len(x), 4), 0
    for i in range(len(x)):
        if labels[i] != 1:
            out[k] = x[i] * 2
            k += 1
    return out, k


def offsets(sequences, lengths):
    flat, start, out = sequences.reshape(-1, 4), 0, []
    for n in lengths.tolist():
        out.append(flat[start : start + n].mean(0))
        start += n
    return torch.stack(out)


def sum_that_starts_as_none(x):
    total = None
    for row in x:
        total = row.exp() if total is None else total + row.exp()
    return total


def grown_sideways(x):
    out = torch.zeros(4, 0)
    for row in x:
        out = torch.cat([out, row.sin()[:, None]], dim=1)
    return out


def of_pairs_in_a_list(examples, layer):
    return sum(F.cross_entropy(layer(row)[None], torch.tensor([label])) for row, label in examples)


def of_dicts(scenes):
    return [(scene["boxes"][:, 2] * scene["boxes"][:, 3]).sum().item() for scene in scenes]


def of_a_dataset(dataset, layer):
    right = 0
    for row, label in dataset:
        right += int(layer(row).argmax() == label)
    return right


def of_token_lists(sentences, w):
    return torch.stack([w[torch.tensor(tokens)].mean(0) for tokens in sentences])


def policy_terms(x, labels):
    terms = []
    for row, action in zip(x, labels):
        policy = Categorical(logits=row)
        terms.append(-policy.log_prob(action) - 0.1 * policy.entropy())
    return torch.stack(terms).sum()


def gaussian_likelihood(x, y):
    return sum(Normal(a, b.exp()).log_prob(torch.zeros(4)).sum() for a, b in zip(x, y))


def layers_built_in_the_loop(x, y):
    return sum(nn.MSELoss()(nn.Softmax(dim=0)(a), b) for a, b in zip(x, y))


def pieces_of_rows(x):
    out = []
    for i in range(x.size(0)):
        left, right = x.select(0, i).chunk(2)
        out.append(torch.hstack([left * right, x[i].narrow(0, 1, 2)]))
    return torch.vstack(out)


def positive_parts(x):
    return torch.stack([torch.masked_select(row, row > 0).sum() for row in x])


def padded(sequences, lengths):
    return torch.stack([F.pad(rows[:n], (0, 0, 0, 6 - int(n))) for rows, n in zip(sequences, lengths)])


def weighted_by_position(sequences, lengths):
    return torch.stack([(rows[:n, 0] * torch.arange(int(n))).sum() for rows, n in zip(sequences, lengths)])


def on_whichever_device(x):
    total = 0
    for row in x:
        ones = torch.ones(4)
        if row.is_cuda:
            ones = ones.cuda()
        total = total + (row - ones).abs().max()
    return total


def largest_by_class(plain, labels):
    top = torch.zeros(3, 4)
    for row, label in zip(plain, labels):
        top[label] = torch.maximum(top[label], row)
    return top


def smallest_by_pythons_min(plain, labels):
    low = torch.ones(3, 4)
    for i in range(len(plain)):
        for j in range(4):
            low[labels[i], j] = min(low[labels[i], j], plain[i, j] / 2)
    return low


def raised_where_it_is_lower(plain, labels):
    top = torch.zeros(3)
    for i in range(len(plain)):
        score = plain[i].sum()
        if score > top[labels[i]]:
            top[labels[i]] = score
    return top
