"""Classifies sentences of any length with a bidirectional LSTM over packed sequences."""

import os
import random
import time

import torch
from sklearn.metrics import log_loss
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence, pad_sequence
from torch.utils.data import DataLoader

torch.manual_seed(int(os.environ.get("SEED", "0")))
random.seed(0)
use_cuda = torch.cuda.is_available()


def review():
    label = random.randrange(2)
    words = random.choices(range(21, 300), k=random.randint(4, 36))
    words += random.choices(range(1 + 8 * label, 13 + 8 * label), k=3)
    return torch.tensor(random.sample(words, len(words))), label


def collate(reviews):
    sentences, labels = zip(*reviews, strict=True)
    lengths = [len(sentence) for sentence in sentences]
    return pad_sequence(sentences, batch_first=True), lengths, torch.tensor(labels).float()


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.out = nn.Embedding(300, 64, padding_idx=0), nn.Linear(256, 1)
        self.lstm = nn.LSTM(64, 128, batch_first=True, bidirectional=True)

    def forward(self, words, lengths):
        self.lstm.flatten_parameters()
        packed = pack_padded_sequence(self.embed(words), lengths, True, enforce_sorted=False)
        states, _ = pad_packed_sequence(self.lstm(packed)[0], True, padding_value=-1)
        return self.out(states.max(1).values).squeeze(1)


model = Classifier().cuda() if use_cuda else Classifier()
optimizer, criterion = torch.optim.Adam(model.parameters(), 5e-3), nn.BCEWithLogitsLoss()
loader = DataLoader([review() for _ in range(1500)], 48, shuffle=True, collate_fn=collate)
start = time.perf_counter()
for words, lengths, labels in loader:
    optimizer.zero_grad()
    criterion(model(words, lengths), labels).backward()
    nn.utils.clip_grad_value_(model.parameters(), 0.5)
    optimizer.step()
print(f"trained in {time.perf_counter() - start:.3f} s")

words, lengths, labels = collate([review() for _ in range(400)])
loss = log_loss(labels.numpy(), model(words, lengths).sigmoid().detach().numpy())
assert not model.embed.weight[0].any()
torch.save(model.state_dict(), "lstm.pt")
print(f"final loss: {loss}")
assert loss < 0.5
