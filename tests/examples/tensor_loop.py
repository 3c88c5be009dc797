import torch


def margin_loss(scores, labels):
    loss = 0
    for i in range(len(scores)):
        if labels[i] >= 0:
            loss = loss + torch.relu(1 - scores[i, labels[i]])
    return loss


torch.manual_seed(0)
print(margin_loss(torch.randn(32, 5, requires_grad=True), torch.randint(-1, 5, (32,))).item())
