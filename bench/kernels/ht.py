"""GradBench's hand tracking: how far measured points lie from a posed and skinned mesh.

`theta` is a rotation vector, a translation, and four angles for each finger. With barycentric
coordinates `us`, point i is matched to triangle matches[i]; with none, to that vertex.
"""

import math
from collections import namedtuple

import numpy as np
from numba import njit
from scipy.spatial.transform import Rotation

import revertase as rv
from bench.checks import assert_close, slope

FINGERS = 5
BONES = 4 * FINGERS + 2  # the wrist comes first and the forearm last
POSE = 4 * FINGERS + 6

Hand = namedtuple("Hand", "parents relatives inverse_absolutes vertices weights triangles mirrored")


@njit
def multiply(a, b, out):
    for i in range(4):
        for j in range(4):
            total = 0.0
            for k in range(4):
                total += a[i, k] * b[k, j]
            out[i, j] = total


@njit
def joint_angles(theta, bones):
    """Each bone's turn about x and then z. Only a finger's first moving joint has both."""
    angles = np.zeros((bones, 2))
    for finger in range(FINGERS):
        bone, at = 2 + 4 * finger, 6 + 4 * finger
        angles[bone, 0], angles[bone, 1] = theta[at], theta[at + 1]
        angles[bone + 1, 0], angles[bone + 2, 0] = theta[at + 2], theta[at + 3]
    return angles


@njit
def bone_transforms(theta, hand):
    bones = len(hand.parents)
    angles = joint_angles(theta, bones)
    absolutes, transforms = np.empty((bones, 4, 4)), np.empty((bones, 4, 4))
    turn, relative = np.eye(4), np.empty((4, 4))
    for bone in range(bones):
        cx, sx = math.cos(angles[bone, 0]), math.sin(angles[bone, 0])
        cz, sz = math.cos(angles[bone, 1]), math.sin(angles[bone, 1])
        turn[0, 0], turn[0, 1], turn[0, 2] = cz, -sz * cx, sz * sx
        turn[1, 0], turn[1, 1], turn[1, 2] = sz, cz * cx, -cz * sx
        turn[2, 1], turn[2, 2] = sx, cx
        if hand.parents[bone] < 0:
            multiply(hand.relatives[bone], turn, absolutes[bone])
        else:
            multiply(hand.relatives[bone], turn, relative)
            multiply(absolutes[hand.parents[bone]], relative, absolutes[bone])
        multiply(absolutes[bone], hand.inverse_absolutes[bone], transforms[bone])
    return transforms


@njit
def rotation_matrix(vector):
    angle = math.sqrt(vector[0] ** 2 + vector[1] ** 2 + vector[2] ** 2)
    matrix = np.eye(3)
    if angle < 1e-4:
        return matrix
    cos, sin = math.cos(angle), math.sin(angle)
    for i in range(3):
        for j in range(3):
            matrix[i, j] = matrix[i, j] * cos + vector[i] * vector[j] * (1.0 - cos) / angle**2
    for i in range(3):
        j, k = (i + 1) % 3, (i + 2) % 3
        matrix[k, j] += vector[i] * sin / angle
        matrix[j, k] -= vector[i] * sin / angle
    return matrix


@njit
def skin(theta, hand):
    transforms, rotation = bone_transforms(theta, hand), rotation_matrix(theta[:3])
    positions = np.empty((len(hand.vertices), 3))
    for v in range(len(positions)):
        bx, by, bz = hand.vertices[v, 0], hand.vertices[v, 1], hand.vertices[v, 2]
        x = y = z = 0.0
        for bone in range(len(transforms)):
            t, weight = transforms[bone], hand.weights[v, bone]
            x += weight * (t[0, 0] * bx + t[0, 1] * by + t[0, 2] * bz + t[0, 3])
            y += weight * (t[1, 0] * bx + t[1, 1] * by + t[1, 2] * bz + t[1, 3])
            z += weight * (t[2, 0] * bx + t[2, 1] * by + t[2, 2] * bz + t[2, 3])
        if hand.mirrored:
            x = -x
        for i in range(3):
            turned = rotation[i, 0] * x + rotation[i, 1] * y + rotation[i, 2] * z
            positions[v, i] = turned + theta[3 + i]
    return positions


@njit
def primal(theta, us, hand, matches, points):
    positions = skin(theta, hand)
    errors = np.empty((len(points), 3))
    for i in range(len(points)):
        if len(us) == 0:
            for j in range(3):
                errors[i, j] = points[i, j] - positions[matches[i], j]
        else:
            corners = hand.triangles[matches[i]]
            u, v = us[i, 0], us[i, 1]
            for j in range(3):
                a, b = positions[corners[0], j], positions[corners[1], j]
                c = positions[corners[2], j]
                errors[i, j] = points[i, j] - (u * a + v * b + (1.0 - u - v) * c)
    return errors.ravel()


@njit
def shifted(variables, us, hand, matches, points):
    """No residual depends on two rows of `us`, so one shift of every row gives all its entries."""
    moved = np.empty_like(us)
    for i in range(len(us)):
        moved[i, 0], moved[i, 1] = us[i, 0] + variables[0], us[i, 1] + variables[1]
    return primal(variables[-POSE:], moved, hand, matches, points)


shifted_jacobian = rv.jacobian(shifted)


def jacobian(theta, us, hand, matches, points):
    """A row for each residual: two columns for its own row of `us`, if any, then `theta`'s."""
    variables = np.concatenate([np.zeros(2 if len(us) else 0), theta])
    return shifted_jacobian(variables, us, hand, matches, points)


def derivative(*arguments):
    return primal(*arguments), (jacobian(*arguments),)


def inputs(rng, vertices, n):
    def rigid_motions():
        motions = np.tile(np.eye(4), (BONES, 1, 1))
        motions[:, :3, :3] = Rotation.random(BONES, rng).as_matrix()
        motions[:, :3, 3] = rng.uniform(-0.1, 0.1, (BONES, 3))
        return motions

    parents = np.array([-1] + [0 if bone % 4 == 0 else bone for bone in range(BONES - 1)])
    weights = rng.dirichlet(np.ones(BONES), vertices)
    triangles = rng.integers(0, vertices, (2 * vertices, 3))
    rest = rng.uniform(-0.1, 0.1, (vertices, 3))
    hand = Hand(parents, rigid_motions(), rigid_motions(), rest, weights, triangles, False)
    matches = rng.integers(0, len(triangles), n)
    return rng.uniform(-1.0, 1.0, POSE), rng.random((n, 2)), hand, matches, rng.random((n, 3))


def verify(arguments, result):
    rng = np.random.default_rng(0)
    directions = theta, us = [rng.standard_normal(x.shape) for x in arguments[:2]]
    actual = result[0][:, 2:] @ theta + (result[0][:, :2] * us.repeat(3, axis=0)).sum(axis=1)
    assert_close(actual, slope(primal, arguments, directions), "finite differences")
