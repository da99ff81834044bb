"""Transcribes sequences of tones with a convolution, a GRU and the CTC loss."""

import os
import time

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(int(os.environ.get("SEED", "0")))
device = torch.device("cuda") if torch.cuda.is_available() else torch.device("cpu")
sounds = torch.randn(9, 40, generator=torch.Generator().manual_seed(1))


def utterances(count):
    lengths = torch.randint(3, torch.randint(6, 10, ()).item(), (count,))
    symbols = torch.randint(1, 9, (count, lengths.max()))
    frames = F.pad(sounds[symbols][:, :, None].expand(-1, -1, 5, -1), (0, 0, 0, 3)).flatten(1, 2)
    return (frames + torch.randn_like(frames)).mT.to(device), symbols.to(device), lengths


class Recogniser(nn.Module):
    def __init__(self):
        super().__init__()
        self.front = nn.Sequential(nn.Conv1d(40, 256, 5, 2, 2), nn.GLU(1), nn.Dropout1d(0.1))
        self.gru, self.out = nn.GRU(128, 128, bidirectional=True), nn.Linear(256, 9)

    def forward(self, frames):
        return self.out(self.gru(self.front(frames).permute(2, 0, 1))[0]).log_softmax(2)


model, criterion = Recogniser().to(device), nn.CTCLoss(zero_infinity=True)
optimizer = torch.optim.AdamW(model.parameters(), 4e-3, amsgrad=True)
start = time.perf_counter()
for _ in range(60):
    frames, symbols, lengths = utterances(32)
    loss = criterion(model(frames), symbols, 4 * lengths, lengths)
    if not torch.isfinite(loss):
        continue
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"trained in {time.perf_counter() - start:.3f} s")

frames, symbols, lengths = utterances(200)
paths, right = model.eval()(frames).argmax(2).t(), 0
for path, wanted, length in zip(paths, symbols, lengths, strict=True):
    merged = path[: 4 * length].unique_consecutive()
    right += merged[merged != 0].tolist() == wanted[:length].tolist()
torch.save(model.state_dict(), "recogniser.pt")
print(f"final share of exact transcripts: {right / 200}")
assert right > 100
