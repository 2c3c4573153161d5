"""Adam over random batches, for both networks."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from adaptive_nv.models.base import Floats

_STEPS_A_ROUND = 50


def dense_stack(inputs: int, widths: Sequence[int], outputs: int) -> Any:
    """Layers of tanh units and a linear one, always with the same first weights."""
    seeds = keras.random.SeedGenerator(0)
    layers = [
        keras.layers.Dense(width, activation, kernel_initializer=keras.initializers.GlorotUniform(seeds))
        for width, activation in [*((width, "tanh") for width in widths), (outputs, None)]
    ]
    return keras.Sequential([keras.Input((inputs,)), *layers])


def descend(
    network: Any, loss: Callable[..., Any], columns: Sequence[Floats], steps: int, batch: int, rate: float
) -> Iterator[int]:
    """Minimise `loss` of a batch of each column, yielding now and then the number of steps done."""
    optimizer = keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(rate, max(steps, 1), alpha=0.02))
    optimizer.build(network.trainable_variables)
    tensors, random = [tf.constant(column, tf.float32) for column in columns], np.random.default_rng(0)

    @tf.function(autograph=False)
    def step(chosen: Any) -> None:
        with tf.GradientTape() as tape:
            value = loss(*(tf.gather(tensor, chosen) for tensor in tensors))
        optimizer.apply(tape.gradient(value, network.trainable_variables))

    for done in range(1, steps + 1):
        step(tf.constant(random.integers(len(columns[0]), size=batch)))
        if done % _STEPS_A_ROUND == 0 or done == steps:
            yield done
