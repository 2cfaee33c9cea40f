#include "common.h"

enum { CAMERA = 11, POINT = 3, BLOCK = 15 };

static inline void rotate(In r, double x, double y, double z, Out out) {
    double angle_squared = r[0] * r[0] + r[1] * r[1] + r[2] * r[2];
    if (angle_squared == 0) {
        out[0] = x + r[1] * z - r[2] * y;
        out[1] = y + r[2] * x - r[0] * z;
        out[2] = z + r[0] * y - r[1] * x;
        return;
    }
    double angle = sqrt(angle_squared), c = cos(angle), s = sin(angle);
    double ax = r[0] / angle, ay = r[1] / angle, az = r[2] / angle;
    double along = (ax * x + ay * y + az * z) * (1 - c);
    out[0] = x * c + (ay * z - az * y) * s + ax * along;
    out[1] = y * c + (az * x - ax * z) * s + ay * along;
    out[2] = z * c + (ax * y - ay * x) * s + az * along;
}

static void reproject(In camera, In point, In weight, In feature, Out out) {
    double turned[3];
    rotate(camera, point[0] - camera[3], point[1] - camera[4], point[2] - camera[5], turned);
    double u = turned[0] / turned[2], v = turned[1] / turned[2], radius_squared = u * u + v * v;
    double scale = camera[6] * (1 + radius_squared * (camera[9] + camera[10] * radius_squared));
    out[0] = *weight * (u * scale + camera[7] - feature[0]);
    out[1] = *weight * (v * scale + camera[8] - feature[1]);
}

static double weight_error(double weight) { return 1 - weight * weight; }

void derivative(const Array *in, Out errors, Out weight_errors, Out blocks, Out weight_slopes) {
    In cameras = in[0].data, points = in[1].data, weights = in[2].data, features = in[4].data;
    const long *pairs = in[3].data;
    for (long i = 0; i < in[2].shape[0]; i++) {
        double *first = blocks + 2 * i * BLOCK, *second = first + BLOCK;
        double first_seed[2] = {1, 0}, second_seed[2] = {0, 1};
        __enzyme_autodiff(reproject, enzyme_width, 2,
                          enzyme_dup, cameras + CAMERA * pairs[2 * i], first, second,
                          enzyme_dup, points + POINT * pairs[2 * i + 1], first + CAMERA, second + CAMERA,
                          enzyme_dup, weights + i, first + BLOCK - 1, second + BLOCK - 1,
                          CONST(features + 2 * i), enzyme_dup, errors + 2 * i, first_seed, second_seed);
        weight_errors[i] = weight_error(weights[i]);
        weight_slopes[i] = __enzyme_autodiff(weight_error, weights[i]);
    }
}
