"""The functions behind the dumps in this folder."""

import jax
import jax.numpy as jnp


def attention(q, k, v):
    scores = jnp.einsum("bqhd,bkhd->bhqk", q, k) * q.shape[-1] ** -0.5
    weights = jax.nn.softmax(scores, axis=-1)
    mixed = jnp.einsum("bhqk,bkhd->bqhd", weights, v)
    return mixed.reshape(*q.shape[:2], -1)


def gp_cholesky(points):
    distances = ((points[:, None] - points[None, :]) ** 2).sum(-1)
    covariance = jnp.exp(-distances / 2) + 0.1 * jnp.eye(len(points))
    factor = jnp.linalg.cholesky(covariance)
    return factor, 2 * jnp.log(jnp.diag(factor)).sum()
