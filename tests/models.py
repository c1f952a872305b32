"""Three small models as JAX users write them. Each is a function of a pytree, with seeded example arguments.

python -m tests.models HELPER.py

also runs each as the real XLA:GPU compiles it, with and without Triton. HELPER.py has `lower(function, *arrays)`.
"""

import runpy
import sys

import numpy as np


def normal(seed, *shape):
    return np.random.default_rng(seed).normal(0, 0.4, shape).astype(np.float32)


def recurrent_step():
    """A GRU language model, trained through a scan with dropout and clipped gradients."""
    import jax
    import jax.numpy as jnp

    def loss(weights, tokens, key):
        def cell(h, x):
            update, reset = jnp.split(jax.nn.sigmoid(jnp.concatenate([x, h], -1) @ weights["gates"]), 2, -1)
            h = (1 - update) * h + update * jnp.tanh(jnp.concatenate([x, reset * h], -1) @ weights["new"])
            return h, h

        _, states = jax.lax.scan(cell, jnp.zeros((5, 12), "float32"), weights["embedding"][tokens[:-1]])
        states = states * jax.random.bernoulli(jax.random.wrap_key_data(key), jnp.float32(0.8), states.shape)
        scores = jax.nn.log_softmax(states @ weights["embedding"].T)
        return -jnp.take_along_axis(scores, tokens[1:, :, None], -1).mean()

    def step(weights, tokens, key):
        value, gradients = jax.value_and_grad(loss)(weights, tokens, key)
        norm = jnp.sqrt(sum((g * g).sum() for g in gradients.values()))
        return value, jax.tree.map(lambda w, g: w - 0.1 * g / jnp.maximum(norm, 1), weights, gradients)

    weights = {"embedding": normal(0, 37, 12), "gates": normal(1, 24, 24), "new": normal(2, 24, 12)}
    return step, (weights, np.random.default_rng(3).integers(0, 37, (8, 5), np.int32), np.uint32([0, 7]))


def experts_step():
    """A mixture of experts: top-k routing, a sort by expert, and a scatter back."""
    import jax
    import jax.numpy as jnp

    def loss(weights, x):
        gates, experts = jax.lax.top_k(jax.nn.softmax(x @ weights["router"]), 2)
        order = jnp.argsort(experts.ravel())
        tokens, chosen = order // 2, experts.ravel()[order]
        hidden = jax.nn.gelu(jnp.einsum("td,tdh->th", x[tokens], weights["up"][chosen]))
        outputs = jnp.einsum("th,thd->td", hidden, weights["down"][chosen]) * gates.ravel()[order, None]
        load = jnp.cumsum(jnp.bincount(chosen, length=6))
        return ((jax.ops.segment_sum(outputs, tokens, len(x)) - x) ** 2).mean(), load

    weights = {"router": normal(0, 10, 6), "up": normal(1, 6, 10, 14), "down": normal(2, 6, 14, 10)}
    return jax.value_and_grad(loss, has_aux=True), (weights, normal(3, 33, 10))


def segmentation_step():
    """Depthwise and transposed convolutions, group normalisation and pooling, with an update that a branch may skip."""
    import jax
    import jax.numpy as jnp

    numbers = ("NHWC", "HWIO", "NHWC")

    def loss(weights, images):
        x = jax.lax.conv_general_dilated(images, weights["depthwise"], (1, 1), "SAME", None, (2, 2), numbers, 4)
        groups = x.reshape(2, -1, 2, 4)
        x = ((groups - groups.mean((1, 3), keepdims=True)) / groups.std((1, 3), keepdims=True)).reshape(x.shape)
        x = jax.lax.reduce_window(jax.nn.silu(x), -np.inf, jax.lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")
        x = jax.lax.conv_transpose(x, weights["up"], (2, 2), "SAME", dimension_numbers=numbers)
        return jnp.logaddexp(0, -x * images[:, ::-1]).mean()

    def step(weights, images):
        value, gradients = jax.value_and_grad(loss)(weights, images)
        updated = jax.tree.map(jnp.subtract, weights, gradients)
        return value, jax.lax.cond(jnp.isfinite(value), lambda: updated, lambda: weights)

    return step, ({"depthwise": normal(0, 3, 3, 1, 8), "up": normal(1, 3, 3, 8, 4)}, normal(2, 2, 10, 14, 4))


MODELS = (recurrent_step, experts_step, segmentation_step)


def assert_close(got, want):
    import jax

    for ours, theirs in zip(jax.tree.leaves(got), jax.tree.leaves(want), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=2e-4, atol=2e-6)


def main(helper):
    lower = runpy.run_path(helper)["lower"]
    import jax

    import xlaviz as xv

    for model in MODELS:
        function, arguments = model()
        want, lowered = jax.jit(function)(*arguments), lower(function, *arguments)
        for triton in (True, False):
            text = lowered.compile({"xla_gpu_enable_triton_gemm": triton}).as_text()
            for policy in ("xla", "tuned"):
                program = xv.compile(text, policy=policy)
                assert_close(program(*jax.tree.leaves(arguments)), want)
                print(f"{model.__name__}, Triton {triton}, {policy} policy: {len(program.kernels)} kernels agree")


if __name__ == "__main__":
    main(sys.argv[1])
