"""One training step of BiLT, from the paper's formulas in plain Python. It shares no code with the package.

    python tests/models/golden_step.py > tests/models/golden_step.json

Gradients are central differences. What the method detaches is held at its value for the unchanged inputs.
"""

import json
import math
import random
from itertools import pairwise

# Ragged, with an only child, a name under two parents, and siblings that are not neighbours.
PATHS = [
    ["bird", "gull", "large", "herring"],
    ["mammal", "mole"],
    ["bird", "gull", "small", "little"],
    ["bird", "owl", "barn"],
    ["mammal", "deer", "large", "elk"],
    ["bird", "gull", "large", "glaucous"],
    ["toad"],
    ["mammal", "deer", "roe"],
]
DEPTH, WIDTH = 4, 3
LABELS = [5, 1, 6, 2, 4]
CASES = {
    "labels": {
        "activation": "elu",
        "loss": dict(alpha=0.8, beta=0.6, epsilon=0.25, gamma=0.9, detach_in_delta=False),
        "truths": [[[label, 1.0]] for label in LABELS],
    },
    "mixup, with the authors' other options": {
        "activation": "leaky_relu",
        "loss": dict(alpha=0.3, beta=1.4, epsilon=0.4, gamma=1.5, detach_in_delta=True),
        "truths": [[[label, 0.65], [other, 0.35]] for label, other in zip(LABELS, [0, 3, 7, 2, 1], strict=True)],
    },
}
STEP = 1e-5


def classes_at(level):
    """A leaf above the level stands for itself."""
    classes = []
    for path in PATHS:
        if path[:level] not in classes:
            classes.append(path[:level])
    return classes


def distance(first, second, level):
    """The level, less the depth of the lowest common ancestor."""
    if first == second:
        return 0
    shared = 0
    while first[shared] == second[shared]:
        shared += 1
    return level - shared


def dot(first, second):
    return sum(a * b for a, b in zip(first, second, strict=True))


def softmax(values):
    total = sum(math.exp(value) for value in values)
    return [math.exp(value) / total for value in values]


def linear(rows, inputs, name):
    units = list(zip(inputs[f"{name}.weight"], inputs[f"{name}.bias"], strict=True))
    return [[dot(row, weight) + bias for weight, bias in units] for row in rows]


def batch_norm(rows, inputs, name):
    columns = []
    for unit, column in enumerate(zip(*rows, strict=True)):
        mean = sum(column) / len(column)
        deviation = math.sqrt(sum((value - mean) ** 2 for value in column) / len(column) + 1e-5)
        scale, shift = inputs[f"{name}.weight"][unit], inputs[f"{name}.bias"][unit]
        columns.append([scale * (value - mean) / deviation + shift for value in column])
    return list(zip(*columns, strict=True))


def activate(value, activation):
    if value > 0:
        return value
    return math.exp(value) - 1 if activation == "elu" else 0.1 * value


def level_logits(inputs, activation):
    """z^H = Linear(feature), and z^h = Linear ∘ ELU ∘ BN ∘ Linear ∘ BN (z^{h+1})."""
    logits = {DEPTH: linear(inputs["features"], inputs, "fc")}
    for level in range(DEPTH - 1, 0, -1):
        link = f"coarse.{level - 1}"
        rows = linear(batch_norm(logits[level + 1], inputs, f"{link}.0"), inputs, f"{link}.1")
        rows = [[activate(value, activation) for value in row] for row in batch_norm(rows, inputs, f"{link}.2")]
        logits[level] = linear(rows, inputs, f"{link}.4")
    return logits


def delta_of(weight):
    """W with its diagonal zeroed, then each row scaled to unit length."""
    rows = [[0 if j == k else value for j, value in enumerate(row)] for k, row in enumerate(weight)]
    return [[value / math.sqrt(dot(row, row)) for value in row] for row in rows]


def step(inputs, case, held=None):
    """For each level: its logits, p, s, t and weighted loss. ``held`` is such a result, and gives what is detached."""
    options, logits, levels = case["loss"], level_logits(inputs, case["activation"]), []
    for level in range(1, DEPTH + 1):
        classes, delta = classes_at(level), delta_of(inputs[f"relations.{level - 1}.weight"])
        distances = [[distance(first, second, level) for second in classes] for first in classes]
        found = {"logits": logits[level], "probabilities": [], "scores": [], "targets": [], "loss": 0}
        for image, truths in enumerate(case["truths"]):
            p = p_in_delta = softmax(logits[level][image])
            if held and options["detach_in_delta"]:
                p_in_delta = held[level - 1]["probabilities"][image]
            s = [options["beta"] * dot(delta[k], p_in_delta) - dot(distances[k], p) for k in range(len(classes))]
            t, loss = [0] * len(classes), 0
            for leaf, share in truths:
                y = classes.index(PATHS[leaf][:level])
                row = [options["beta"] * delta[y][j] - distances[y][j] for j in range(len(classes))]
                for j, near in enumerate(softmax([options["gamma"] * value for value in row])):
                    t[j] += share * options["epsilon"] * near
                t[y] += share * (1 - options["epsilon"])
                loss -= share * math.log(p[y])
            if held:
                t = held[level - 1]["targets"][image]
            loss -= dot(t, [math.log(value) for value in softmax(s)])
            found["loss"] += math.exp(options["alpha"] * (level - DEPTH)) * loss / len(case["truths"])
            for name, value in (("probabilities", p), ("scores", s), ("targets", t)):
                found[name].append(value)
        levels.append(found)
    return levels


def gradient(values, total_loss):
    """With respect to ``values``, a vector or a matrix among the inputs."""
    if isinstance(values[0], list):
        return [gradient(row, total_loss) for row in values]
    slopes = []
    for index, value in enumerate(values):
        values[index] = value + STEP
        above = total_loss()
        values[index] = value - STEP
        slopes.append((above - total_loss()) / (2 * STEP))
        values[index] = value
    return slopes


def drawn_inputs():
    """The features, and the weights under the names that a checkpoint gives them."""
    rng, sizes = random.Random(7), [len(classes_at(level)) for level in range(1, DEPTH + 1)]
    shapes = {"features": (len(LABELS), WIDTH), "fc.weight": (sizes[-1], WIDTH), "fc.bias": (sizes[-1],)}
    for index, size in enumerate(sizes):
        shapes[f"relations.{index}.weight"] = size, size
    for index, (coarse, fine) in enumerate(pairwise(sizes)):
        for layer, shape in {0: (fine,), 1: (coarse, fine), 2: (coarse,), 4: (coarse, coarse)}.items():
            shapes[f"coarse.{index}.{layer}.weight"], shapes[f"coarse.{index}.{layer}.bias"] = shape, shape[:1]

    def draw(shape):
        return [draw(shape[1:]) for _ in range(shape[0])] if shape else round(rng.gauss(0, 1), 2)

    return {name: draw(shape) for name, shape in shapes.items()}


def results(inputs, case):
    held = step(inputs, case)

    def total_loss():
        return sum(level["loss"] for level in step(inputs, case, held))

    return {
        **case,
        "logits": [level["logits"] for level in held],
        "losses": [level["loss"] for level in held],
        "probabilities": held[-1]["probabilities"],
        "scores": held[-1]["scores"],
        "gradients": {name: gradient(values, total_loss) for name, values in inputs.items()},
    }


if __name__ == "__main__":
    drawn = drawn_inputs()
    golden = {"paths": PATHS, "inputs": drawn, "cases": {name: results(drawn, case) for name, case in CASES.items()}}
    print(json.dumps(json.loads(json.dumps(golden), parse_float=lambda text: round(float(text), 9))))
