"""Two DistributedDataParallel processes that share one kernel cache. Each runs this file."""

import copy
import os
import subprocess
import sys
from pathlib import Path

import torch
from torch import distributed, nn

import braze

RANKS = 2


class Classifier(nn.Module):
    """Under DistributedDataParallel, Dynamo compiles no model whose code is all PyTorch's own."""

    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(12, 32), nn.GELU(), nn.LayerNorm(32), nn.Linear(32, 5)
        )

    def forward(self, x):
        return self.layers(x)


def train(model, batches):
    optimiser = torch.optim.SGD(model.parameters(), lr=0.1)
    for x, labels in batches:
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(x), labels).backward()
        optimiser.step()


def run_rank(rank, folder):
    distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=RANKS)
    torch.manual_seed(0)
    model = Classifier()
    alone = copy.deepcopy(model)
    batches = [(torch.randn(16, 12), torch.randint(5, (16,))) for _ in range(3)]
    train(alone, batches)
    parallel = torch.compile(nn.parallel.DistributedDataParallel(model), backend="braze")
    train(parallel, [(x[rank::RANKS], labels[rank::RANKS]) for x, labels in batches])
    torch.testing.assert_close(model.state_dict(), alone.state_dict())

    # Whichever rank meets this kernel second finds it on disk.
    for turn in range(RANKS):
        if turn == rank:
            before = braze.counters()
            braze.jit(lambda x: braze.erf(x) * 3)(torch.ones(5))
            after = braze.counters()
            assert before.misses + before.disk_hits > 0
            found = (after.misses - before.misses, after.disk_hits - before.disk_hits)
            assert found == ((0, 1) if rank else (1, 0))
        distributed.barrier()
    distributed.destroy_process_group()


def test_two_ranks_train_as_one_eager_process_does(tmp_path):
    settings = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    environment = os.environ | settings | {"BRAZE_CACHE_DIR": str(tmp_path / "kernels")}
    ranks = [
        subprocess.Popen([sys.executable, __file__, str(rank), tmp_path], env=environment)
        for rank in range(RANKS)
    ]
    try:
        assert [rank.wait(timeout=600) for rank in ranks] == [0] * RANKS
    finally:
        for rank in ranks:
            rank.kill()


if __name__ == "__main__":
    run_rank(int(sys.argv[1]), Path(sys.argv[2]))
