"""A character-level model, backpropagated by hand in NumPy and checked with `bp.compare`.

Three letters go through an embedding, a linear layer, batch norm, tanh and a second linear layer
to a softmax cross-entropy on the next letter. Every step of the backward pass is one line below.
Break any of them and run this file: the report blames that line alone.
"""

import numpy as np

import tinygrad_bp as bp

TEXT = "the quick brown fox jumps over the lazy dog and runs into the deep green woods"
CONTEXT, EMBEDDING, HIDDEN = 3, 6, 20


def dataset():
    letters, codes = np.unique(list(TEXT), return_inverse=True)
    windows = np.lib.stride_tricks.sliding_window_view(codes, CONTEXT + 1)
    return windows[:, :-1], windows[:, -1], len(letters)


def forward(x, y, vocabulary, seed=0, dtype=np.float64):
    """Every node of the model by name; the last is the loss."""
    rng = np.random.default_rng(seed)

    def parameter(*shape, scale=0.3, mean=0.0):
        return bp.Tensor(rng.normal(mean, scale, shape), dtype=dtype)

    table = parameter(vocabulary, EMBEDDING, scale=1.0)
    W1 = parameter(CONTEXT * EMBEDDING, HIDDEN)
    gain, bias = parameter(1, HIDDEN, mean=1.0), parameter(1, HIDDEN)
    W2, b2 = parameter(HIDDEN, vocabulary), parameter(vocabulary)
    m = len(x)

    embedded = table[x]
    flat = embedded.reshape(m, -1)
    z = flat @ W1

    mean = z.mean(axis=0, keepdims=True)
    centred = z - mean
    squared = centred**2
    variance = squared.sum(axis=0, keepdims=True) / (m - 1)
    inverse_std = (variance + 1e-5) ** -0.5
    normal = centred * inverse_std
    scaled = gain * normal + bias
    h = np.tanh(scaled)

    logits = h @ W2 + b2
    shifted = logits - logits.data.max(axis=1, keepdims=True)  # a constant: it cancels in probs
    counts = np.exp(shifted)
    total = counts.sum(axis=1, keepdims=True)
    inverse_total = total**-1
    probs = counts * inverse_total
    log_probs = np.log(probs)
    picked = log_probs[np.arange(m), y]
    loss = -picked.mean()
    return {name: node for name, node in locals().items() if isinstance(node, bp.Tensor)}


def add_at(shape, index, parts):
    """Zeros, with `parts` added at `index`. A repeated index adds up."""
    result = np.zeros(shape, parts.dtype)
    np.add.at(result, index, parts)
    return result


def backward(nodes, x, y, d):
    """Fill `d` with the loss's gradient by each node, from plain arrays."""
    v = {name: node.data for name, node in nodes.items()}
    m = len(x)

    d["picked"] = -np.ones_like(v["picked"]) / m
    d["log_probs"] = add_at(v["log_probs"].shape, (np.arange(m), y), d["picked"])
    d["probs"] = d["log_probs"] / v["probs"]
    d["inverse_total"] = (d["probs"] * v["counts"]).sum(axis=1, keepdims=True)
    d["total"] = -d["inverse_total"] / v["total"] ** 2
    d["counts"] = d["probs"] * v["inverse_total"] + d["total"]
    d["shifted"] = d["counts"] * v["counts"]
    d["logits"] = d["shifted"].copy()

    d["b2"] = d["logits"].sum(axis=0)
    d["W2"] = v["h"].T @ d["logits"]
    d["h"] = d["logits"] @ v["W2"].T
    d["scaled"] = d["h"] * (1 - v["h"] ** 2)

    d["bias"] = d["scaled"].sum(axis=0, keepdims=True)
    d["gain"] = (d["scaled"] * v["normal"]).sum(axis=0, keepdims=True)
    d["normal"] = d["scaled"] * v["gain"]
    d["inverse_std"] = (d["normal"] * v["centred"]).sum(axis=0, keepdims=True)
    d["variance"] = -0.5 * d["inverse_std"] * (v["variance"] + 1e-5) ** -1.5
    d["squared"] = np.ones_like(v["squared"]) * d["variance"] / (m - 1)
    d["centred"] = d["normal"] * v["inverse_std"] + 2 * v["centred"] * d["squared"]
    d["mean"] = -d["centred"].sum(axis=0, keepdims=True)
    d["z"] = d["centred"] + d["mean"] / m

    d["W1"] = v["flat"].T @ d["z"]
    d["flat"] = d["z"] @ v["W1"].T
    d["embedded"] = d["flat"].reshape(v["embedded"].shape)
    d["table"] = add_at(v["table"].shape, x, d["embedded"])
    return d


def main():
    x, y, vocabulary = dataset()
    nodes = forward(x, y, vocabulary)
    report = bp.compare(nodes["loss"], backward(nodes, x, y, {}), labels=nodes)
    report.print()
    return 0 if report.ok else 1


if __name__ == "__main__":
    raise SystemExit(main())
