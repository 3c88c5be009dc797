"""Loops over tensors as people write them. A parameter's name says what it gets: see `test_loops.ARGUMENTS`."""
# ruff: noqa: B905

import itertools
import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.autograd import Variable

CRITERION = nn.CrossEntropyLoss()


def class_centres(x, labels):
    loss = torch.zeros(1)
    for c in range(4):
        members = x[labels == c]
        if len(members) == 0:
            continue
        loss += ((members - members.mean(0)) ** 2).sum(1).mean()
    return loss


def prototypes(x, labels):
    return torch.stack([x[labels == c].mean(dim=0) for c in labels.unique()])


def supervised_contrast(x, labels):
    total = 0
    for i in range(len(x)):
        positives, everyone = 0.0, 0.0
        for j in range(len(x)):
            if i == j:
                continue
            weight = torch.exp(F.cosine_similarity(x[i], x[j], dim=0) / 0.5)
            everyone += weight
            if labels[i] == labels[j]:
                positives += weight
        if positives > 0:
            total += -torch.log(positives / everyone)
    return total / len(x)


def all_triplets(x, labels):
    terms = []
    for a, p in itertools.combinations(range(len(x)), 2):
        if labels[a] != labels[p]:
            continue
        for n in range(len(x)):
            if labels[n] != labels[a]:
                terms.append(F.relu(torch.dist(x[a], x[p]) - torch.dist(x[a], x[n]) + 0.2))
    return torch.stack(terms).mean()


def symmetric_distances(x):
    n = x.size(0)
    table = torch.zeros(n, n, device=x.device, dtype=x.dtype)
    for i in range(n):
        for j in range(i, n):
            table[i][j] = table[j][i] = (x[i] - x[j]).pow(2).sum()
    return table


def roots_that_go_unused(x):
    total = 0.0
    for a in x:
        for b in x:
            distance = ((a - b) ** 2).sum().sqrt()
            if distance > 0:
                total = total + 1 / distance
    return total


def masked_means(sequences, lengths):
    pooled = []
    for sequence, length in zip(sequences, lengths):
        pooled.append(torch.cat([sequence[:length].mean(0), sequence[:length].max(0)[0], sequence[length - 1]]))
    return torch.stack(pooled)


def real_tokens(sequences, lengths):
    return torch.cat([sequences[i, : lengths[i]] for i in range(len(lengths))])


def sentence_losses(sequences, tags, lengths):
    return sum(F.cross_entropy(sequences[i, :n], tags[i, :n]) for i, n in enumerate(lengths.tolist())) / len(lengths)


def padding_mask(sequences, lengths):
    mask = torch.zeros(sequences.shape[:2], dtype=torch.bool)
    for i, n in enumerate(lengths):
        mask[i, :n] = True
    return mask


def attention(sequences, lengths, w):
    out = torch.zeros(len(sequences), sequences.size(2))
    for b in range(len(sequences)):
        keys = sequences[b, : int(lengths[b])]
        out[b] = torch.softmax(keys @ w[0], dim=0) @ keys
    return out


def messages(x, edges):
    out = torch.zeros_like(x)
    degree = torch.zeros(len(x))
    for source, target in edges:
        out[target] += x[source]
        degree[target] = degree[target] + 1
    return out / degree.clamp(min=1).unsqueeze(1)


def last_store_wins(x, labels):
    memory = torch.zeros(4, x.shape[1])
    for row, label in zip(x, labels):
        memory[label] = row * 2
    return memory


def one_hot(labels):
    rows = []
    for label in labels:
        row = torch.zeros(4)
        row[label] = 1
        rows.append(row.unsqueeze(0))
    return torch.cat(rows, dim=0)


def huber(x, y):
    loss = Variable(torch.FloatTensor([0]))
    for i in range(x.size()[0]):
        for j in range(x.size()[1]):
            error = abs(x[i][j] - y[i][j])
            if error.data < 0.5:
                loss = loss + 0.5 * error * error
            elif error.item() < 1.5:
                loss = loss + error - 0.125
            else:
                loss = loss + torch.log(error)
    return loss


def variation(images):
    total = 0
    for i in range(images.shape[2] - 1):
        for j in range(1, images.shape[3]):
            total += (images[:, :, i + 1, j] - images[:, :, i, j]).abs().sum()
            total += torch.mean(torch.abs(images[..., i, j] - images[..., i, j - 1]))
    return total


def convolution(images, w):
    out = torch.empty(images.shape[0], images.shape[2] - 1, images.shape[3] - 1)
    for b in range(out.shape[0]):
        for i in range(out.shape[1]):
            for j in range(out.shape[2]):
                out[b, i, j] = torch.sum(images[b, :, i : i + 2, j : j + 2] * w[:2, :2])
    return out


def pooling(images):
    out = images.new_zeros(images.shape[0], images.shape[1], 2, 2)
    for i in range(2):
        for j in range(images.shape[3] // 2):
            out[:, :, i, j] = images[:, :, 2 * i : 2 * i + 2, 2 * j : 2 * j + 2].amax(dim=(2, 3))
    return out


def grams(images):
    return torch.stack([f.view(f.size(0), -1).mm(f.view(f.size(0), -1).t()).trace() for f in images])


def quadratic_forms(x, y, w):
    return torch.stack([(a - b) @ w @ (a - b) + torch.outer(a, b).diag().sum() for a, b in zip(x, y)])


def accuracy(x, labels):
    correct, seen = 0, torch.zeros(4, dtype=torch.long)
    for scores, label in zip(x, labels):
        correct += int(scores.argmax() == label)
        correct += (label in scores.topk(2).indices) * 2
        seen[label.item()] += 1
    return correct, seen


def focal(x, labels):
    losses = []
    for i in range(len(x)):
        p = x[i].softmax(-1)[labels[i]]
        losses.append(-((1 - p) ** 2) * p.log())
    return sum(losses) / len(losses)


def nearest(x, y):
    return sum(min(torch.norm(a - b) for b in y) for a in x)


def nearest_by_hand(x, y):
    owners, total = torch.empty(len(x), dtype=torch.long), 0.0
    for i in range(len(x)):
        best, owner = float("inf"), -1
        for j in range(len(y)):
            distance = (x[i] - y[j]).pow(2).sum()
            if distance < best:
                best, owner = distance, j
        owners[i] = owner
        total += best
    return owners, total


def until_padding(sequences, tags):
    total, count = 0.0, 0
    for b in range(len(tags)):
        for t in range(tags.shape[1]):
            if tags[b, t] == 0:
                break
            total -= sequences[b, t, tags[b, t]]
            count += 1
    return total / count


def first_hit(x, labels):
    ranks = []
    for i in range(len(x)):
        for rank, guess in enumerate(x[i].argsort(descending=True)):
            if guess == labels[i]:
                ranks.append(1 / (rank + 1))
                break
    return ranks


def any_negative(x):
    return torch.tensor([any(v < -1 for v in row) for row in x])


def last_positive(x):
    found = x[0, 0] * 1
    for row in x:
        if row[0] > 0:
            found = row[1] * 2
    return found


def grown(x, layer):
    out = torch.Tensor()
    for row in x:
        out = torch.cat([out, layer(row).view(1, -1)])
    return out


def through_layers(images, labels, network):
    criterion = 0.0
    for i in range(len(images)):
        criterion += F.nll_loss(F.log_softmax(network(images[i : i + 1]), 1), labels[i].view(1))
    return criterion


def time_distributed(sequences, layer):
    return torch.stack([layer(sequences[:, t]) for t in range(sequences.size(1))], dim=1)


def columns(x):
    out = x.clone()
    for c in range(x.shape[1]):
        out[:, c] = (out[:, c] - x[:, c].mean()) / x[:, c].std()
    return out


def in_place_on_input(plain):
    for row in plain:
        row /= row.norm()
        row[row < 0] = 0
    return plain


def kernel_table(x):
    table = torch.zeros(5, 5)
    for i in range(5):
        for j in range(5):
            table[i, j] = math.exp(-((i - 2) ** 2 + (j - 2) ** 2) / len(x)) * (-1) ** (i % 2)
    return table / table.sum()


def ranking(x, labels):
    scores = x[:, 0]
    pairs = [F.softplus(scores[j] - scores[i]) for i in range(len(x)) for j in range(len(x)) if labels[i] > labels[j]]
    return torch.mean(torch.stack(pairs))


def hardest_negative(x, labels):
    distances = torch.cdist(x, x)
    far, near = [], []
    for i in range(len(x)):
        same = labels == labels[i]
        far.append(distances[i][same].max().unsqueeze(0))
        near.append(distances[i][same == 0].min().unsqueeze(0))
    return F.margin_ranking_loss(torch.cat(near), torch.cat(far), torch.ones(len(x)), margin=0.3)


def pairs_by_broadcasting(x, labels):
    total = x.new_zeros(())
    for c in range(x.shape[1]):
        good, bad = x[labels == c % 2, c], x[labels != c % 2, c]
        total = total + torch.sigmoid(bad.unsqueeze(0) - good.view(-1, 1)).mean()
    return total


def weighted_by_list(x, numbers):
    return sum(numbers[i] * x[i].sum() for i in range(len(x)))


def of_a_list(pieces, w):
    return torch.stack([torch.tanh(piece @ w).mean(0) for piece in pieces])


def into_numpy(x):
    table = np.zeros((len(x), len(x)))
    for i in range(len(x)):
        for j in range(len(x)):
            table[i, j] = torch.dot(x[i], x[j]).item()
    return table


def mean_of_items(x, y):
    errors = [F.mse_loss(a, b).item() for a, b in zip(x, y)]
    return sum(errors) / len(errors), max(errors)


def leave_one_out(x):
    out = []
    for i in range(len(x)):
        others = torch.cat([x[:i], x[i + 1 :]])
        out.append(torch.logsumexp(others @ x[i], 0))
    return torch.stack(out)


def running_means(x):
    return torch.stack([x[: i + 1].mean(0) for i in range(len(x))])


def scattered_labels(tags):
    out = torch.zeros(len(tags), 4)
    for i in range(len(tags)):
        out[i, tags[i]] = 1.0
    return out


def products(x):
    result = torch.ones(x.shape[1])
    for row in x:
        result = result * torch.sigmoid(row)
    return result


def recurrence_inside(sequences, w):
    outputs = []
    for sequence in sequences:
        hidden = torch.zeros(4)
        for step in sequence:
            hidden = torch.tanh(w @ hidden + step)
        outputs.append(hidden)
    return torch.stack(outputs)


def recurrence_outside(sequences, w):
    score = sequences[0, 0]
    for t in range(1, sequences.shape[1]):
        score = torch.stack([torch.logsumexp(score + w[:, tag], 0) + sequences[0, t, tag] for tag in range(len(w))])
    return score


def discounted(sequences, lengths):
    out = torch.zeros(sequences.shape[:2])
    for b in range(len(sequences)):
        running = 0.0
        for t in reversed(range(lengths[b])):
            running = sequences[b, t, 0] + 0.9 * running
            out[b, t] = running
    return out


class Mixture(nn.Module):
    def __init__(self):
        super().__init__()
        self.experts = nn.ModuleList(nn.Linear(4, 2) for _ in range(5))
        self.scale = nn.Parameter(torch.ones(2))

    def forward(self, x, labels):
        out = []
        for row, label in zip(x, labels):
            out.append(self.experts[label](row) * self.scale)
        return torch.stack(out)


def routed(mixture, x, labels):
    return mixture(x, labels)


def sum_that_starts_as_a_leaf(x, labels):
    loss = torch.tensor(0.0, requires_grad=True, device=x.device)
    for i in range(x.size(0)):
        loss = loss + CRITERION(x[i].unsqueeze(0), labels[i].unsqueeze(0))
    return loss / x.size(0)


def selected_or_zeros(sequences, tags):
    out = []
    for b in range(sequences.shape[0]):
        idx = (tags[b] > 0).nonzero().squeeze(1)
        if idx.numel() == 0:
            out.append(torch.zeros(4))
        else:
            out.append(sequences[b].index_select(0, idx).sum(0))
    return torch.stack(out)


def without_the_diagonal(x, labels):
    total = 0
    for i in range(len(x)):
        mask = torch.ones(len(x), dtype=torch.bool)
        mask[i] = False
        s = x @ x[i]
        total += -s[labels == labels[i]].mean() + torch.log(torch.exp(s[mask]).sum())
    return total


def ragged_softmax(sequences, lengths):
    out = torch.zeros(len(sequences), 6)
    for i, n in enumerate(lengths):
        out[i, :n] = F.softmax(sequences[i, :n, 0], dim=0)
    return out


def running_best(x, labels):
    best, at = -1e9, -1
    for i in range(len(x)):
        v = torch.tanh(x[i]).sum().item()
        if v > best:
            best, at = v, i
    return best, at


def mini_batches(plain, layer):
    preds = []
    for i in range(0, len(plain), 3):
        preds.extend(layer(plain[i : i + 3]).argmax(1).tolist())
    return preds


def boxes(x):
    out = []
    for r in x:
        cx, cy, w, h = r
        out.append(torch.stack([cx - w / 2, torch.max(cy, h), torch.clamp(w, 0, 1), torch.tensor(1.0)]))
    return torch.stack(out)


def split_batches(images, network):
    return torch.cat([network(batch) for batch in images.split(4)])


def hits_by_class(plain, labels, numbers):
    for scores, label in zip(plain, labels):
        numbers[label.item()] += (scores.argmax() == label).item()


def smoothed(x, layer):
    average = torch.zeros(3)
    for row in x:
        average = 0.9 * average + 0.1 * layer(row)
    return average


def nearest_rival(x, labels):
    loss = 0
    for i in range(len(x)):
        nearest = float("inf")
        for j in range(len(x)):
            d = torch.sqrt(((x[i] - x[j]) ** 2).sum())
            if labels[j] != labels[i] and d < nearest:
                nearest = d
        loss = loss + torch.relu(3 - nearest)
    return loss


def best_that_starts_as_none(x):
    best = row = None
    for j in range(len(x)):
        if best is None or x[j].norm() > best:
            best, row = x[j].norm(), x[j]
    return best * row


def running_max(x, y):
    total = 0
    for a in x:
        most = torch.tensor(0.0)
        for b in y:
            most = max(most, a @ b)
        total = total + most
    return total


def first_and_last_of_ties(labels):
    low = high = 1
    first = last = -1
    for j in range(len(labels)):
        if labels[j] < low:
            low, first = labels[j].item(), j
        if high <= labels[j].item():
            high, last = labels[j].item(), j
    return low, first, high, last


def elementwise_maximum(plain):
    top = torch.zeros(4)
    for row in plain:
        top = torch.maximum(top, row * 2)
    return top


def records_broken(plain):
    best, count = -1e9, 0
    for row in plain:
        v = torch.tanh(row * 2).sum().item()
        if v > best:
            best, count = v, count + 1
    return best, count


def sum_of_running_bests(plain):
    best, total = -1e9, 0.0
    for row in plain:
        best = max(best, torch.tanh(row * 2).sum().item())
        total += best
    return total


def best_by_a_margin(plain):
    best = -1e9
    for row in plain:
        v = torch.tanh(row * 2).sum().item()
        if v > best:
            best = v + 0.5
    return best
