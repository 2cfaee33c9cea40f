"""GradBench's bundle adjustment: the residuals, and the nonzero entries of their Jacobian.

A camera is a rotation vector (3), a centre (3), a focal length, a principal point (2) and two
coefficients of radial distortion. Observation i is of point pairs[i, 1] by camera pairs[i, 0].
"""

import math

import numpy as np
from numba import njit

import revertase as rv
from bench.checks import assert_close, slope

CAMERA, POINT = 11, 3
BLOCK = CAMERA + POINT + 1  # the last column is the observation's weight


@njit
def rotate(rx, ry, rz, x, y, z):
    """Rodrigues' formula."""
    angle_squared = rx * rx + ry * ry + rz * rz
    if angle_squared == 0.0:
        return x + ry * z - rz * y, y + rz * x - rx * z, z + rx * y - ry * x
    angle = math.sqrt(angle_squared)
    cos, sin = math.cos(angle), math.sin(angle)
    ax, ay, az = rx / angle, ry / angle, rz / angle
    along = (ax * x + ay * y + az * z) * (1.0 - cos)
    return (
        x * cos + (ay * z - az * y) * sin + ax * along,
        y * cos + (az * x - ax * z) * sin + ay * along,
        z * cos + (ax * y - ay * x) * sin + az * along,
    )


@njit
def reproject(camera, point, weight, feature, out):
    x, y, z = point[0] - camera[3], point[1] - camera[4], point[2] - camera[5]
    x, y, z = rotate(camera[0], camera[1], camera[2], x, y, z)
    u, v = x / z, y / z
    radius_squared = u * u + v * v
    scale = camera[6] * (1.0 + radius_squared * (camera[9] + camera[10] * radius_squared))
    out[0] = weight * (u * scale + camera[7] - feature[0])
    out[1] = weight * (v * scale + camera[8] - feature[1])


@njit
def weight_error(weight):
    return 1.0 - weight * weight


weight_error_and_slope = rv.value_and_grad(weight_error)


@njit
def primal(cameras, points, weights, pairs, features):
    errors, weight_errors = np.empty((len(pairs), 2)), np.empty(len(pairs))
    for i in range(len(pairs)):
        reproject(cameras[pairs[i, 0]], points[pairs[i, 1]], weights[i], features[i], errors[i])
        weight_errors[i] = weight_error(weights[i])
    return errors, weight_errors


@njit
def derivative(cameras, points, weights, pairs, features):
    """A 2 x BLOCK block for each observation, by one reverse sweep with a lane for each row."""
    blocks, weight_slopes = np.zeros((len(pairs), 2, BLOCK)), np.empty(len(pairs))
    errors, weight_errors = np.empty((len(pairs), 2)), np.empty(len(pairs))
    first_seed, second_seed = np.zeros(2), np.zeros(2)
    for i in range(len(pairs)):
        first, second = blocks[i, 0], blocks[i, 1]
        first_seed[0] = second_seed[1] = 1.0  # the sweep leaves both at zero
        slopes = rv.autodiff(
            rv.Reverse,
            reproject,
            rv.BatchDuplicated(cameras[pairs[i, 0]], (first[:CAMERA], second[:CAMERA])),
            rv.BatchDuplicated(points[pairs[i, 1]], (first[CAMERA:-1], second[CAMERA:-1])),
            rv.Active(weights[i]),
            features[i],
            rv.BatchDuplicated(errors[i], (first_seed, second_seed)),
        )
        first[-1], second[-1] = slopes[2]
        weight_errors[i], weight_slopes[i] = weight_error_and_slope(weights[i])
    return (errors, weight_errors), (blocks, weight_slopes)


def observation_pairs(n, m, p):
    return np.column_stack([np.arange(p) % n, np.arange(p) % m])


def inputs(rng, n, m, p):
    cameras = rng.uniform(-0.3, 0.3, (n, CAMERA))
    cameras[:, 5] -= 10.0  # well away from the points
    cameras[:, 6] += 400.0
    points, features = rng.uniform(-2.0, 2.0, (m, POINT)), rng.uniform(-80.0, 80.0, (p, 2))
    return cameras, points, rng.random(p), observation_pairs(n, m, p), features


def verify(arguments, result):
    blocks, weight_slopes = result
    rng = np.random.default_rng(0)
    directions = cameras, points, weights = [rng.standard_normal(x.shape) for x in arguments[:3]]
    pairs = arguments[3]
    moved = np.column_stack([cameras[pairs[:, 0]], points[pairs[:, 1]], weights])
    actual = np.column_stack([np.einsum("irc,ic->ir", blocks, moved), weight_slopes * weights])
    expected = slope(lambda *moved: np.column_stack(primal(*moved)), arguments, directions)
    assert_close(actual, expected, "finite differences")
