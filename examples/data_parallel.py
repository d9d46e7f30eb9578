"""Each process trains on its own shard of the digits of digits.py.

Run: mpiexec -n 2 python -m mpi4py examples/data_parallel.py
"""

import numpy as np
from mpi4py import MPI
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import tinygrad_bp as bp
from tinygrad_bp import nn, optim

comm = MPI.COMM_WORLD
pixels, labels = load_digits(return_X_y=True)
x, x_test, y, y_test = train_test_split(pixels / 16, labels, test_size=0.2, random_state=0)
x, y = x[comm.rank :: comm.size], y[comm.rank :: comm.size]

model = nn.MLP([64, 32, 10], activation=bp.relu, output=None, seed=0)
optimizer = optim.Adam(model.parameters(), lr=0.01)
options = {"epochs": 20, "batch_size": 64 // comm.size, "seed": 0}
bp.fit(model, bp.softmax_cross_entropy, x, y, optimizer, comm=comm, **options)

accuracy = np.mean(model(x_test).data.argmax(axis=1) == y_test)
if comm.rank == 0:
    print(f"{comm.size} processes: {accuracy:.1%} of the held-out fifth")
assert accuracy >= 0.95
