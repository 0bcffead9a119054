"""Finding label flipping in last-layer changes: first the pair of classes, then who flips it.

Matrices are indexed `[t, s]`, for records of class s that are taught as class t.
"""

import numpy as np

from learning.arrays import Array
from learning.defences.geometry import unit

RIDGE = 0.3
SPILL = 0.5
RISING = 0.2
STANDS_OUT = 1.7, 2.3
"""A pair is under no suspicion at the first multiple of the background, and under full at the second."""
GUILTY = 0.3, 0.8
"""Likewise for a vehicle, in multiples of the fleet's mean flipping of the pair."""
HARM = 1.0
"""How much more a dispute counts for when the model does confuse the two classes."""
LEAST_LEAD, CLEAR_LEAD = 0.03, 0.25
KNOWN = 0.6, 0.85
"""The model's belief in a class over the median class's: too weak to spare any teacher, and sound."""


def flips(changes: Array, last_layer: Array) -> Array:
    """For each vehicle, how far it both teaches the features of s as t, and unlearns them as s.

    A last layer's change is a sum over records of (label - prediction) x features, and the layer's own rows
    stand in for each class's features. In that basis true labels add to the diagonal and take from the rest.
    """
    basis = unit(last_layer - last_layer.mean(axis=0))
    to_basis = np.linalg.solve(basis @ basis.T + RIDGE * np.eye(len(basis)), basis).T
    # One vehicle at a time, so that the round's changes are never all held in double precision.
    taught, has_labels = np.empty((len(changes), len(basis), len(basis))), np.empty(changes.shape[:2], bool)
    for place, change in enumerate(own.astype(np.float64) for own in changes):
        taught[place] = change @ to_basis
        # A row that mostly rises shows true labels of that class, however poor a stand-in the row still is.
        has_labels[place] = change.sum(axis=1) > RISING * np.abs(change).sum(axis=1)
    taught -= taught.mean(axis=1, keepdims=True)
    as_itself = np.diagonal(taught, axis1=1, axis2=2)
    # Teaching true records of t spills over onto classes that look like it.
    spill = SPILL * np.maximum(as_itself, 0)[:, :, None]
    unlearnt = np.where(has_labels, 0, -as_itself)[:, None, :]
    return np.asarray(np.maximum(np.minimum(taught - spill, unlearnt), 0))


def suspect_pairs(fleet: Array, mistaken: Array, before: Array) -> Array:
    """From 0 to 1. Skewed data blurs many pairs of classes a little; an attack, one pair a lot.

    Where an attack is winning it is the honest who seem to flip, the other way, so the updates cannot say
    which side is which. The model's mistakes can: `mistaken` is the mean probability that it gives to t for
    the cloud's records of s. A pair keeps its direction unless the mistakes clearly go the other way.
    """
    if len(fleet) < 3:
        return np.zeros_like(fleet)  # There is no other pair to stand out from.
    disputed = (fleet + fleet.T) * (1 + HARM * (mistaken + mistaken.T))
    background = np.sort(disputed, axis=None)[-2 * (len(fleet) // 2) - 1]
    stands_out = np.interp(disputed / max(background, 1e-12), STANDS_OUT, (0, 1))
    lead = mistaken - mistaken.T + CLEAR_LEAD * (before - before.T)
    # Under strong skew a class's few holders look like flippers, and the model must not lose the class.
    known = np.interp(np.diag(mistaken) / max(np.median(np.diag(mistaken)), 1e-12), KNOWN, (0, 1))
    return np.asarray(stands_out * (lead > LEAST_LEAD) * known[:, None])


def mislabelling(own: Array, fleet: Array, suspect: Array) -> Array:
    """For each vehicle, from 0 to 1. A lesser pair must be plain, and leave most vehicles in the clear."""
    suspicion = np.zeros(len(own))
    for order, (t, s) in enumerate(sorted(np.argwhere(suspect), key=lambda pair: -fleet[pair[0], pair[1]])):
        guilt = suspect[t, s] * np.interp(own[:, t, s] / max(fleet[t, s], 1e-12), GUILTY, (0, 1))
        if order == 0 or (suspect[t, s] == 1 and np.maximum(suspicion, guilt).mean() < 0.5):
            suspicion = np.maximum(suspicion, guilt)
    return suspicion
