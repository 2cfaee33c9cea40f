#include "common.h"

enum { FINGERS = 5, COLUMNS = 28, LANES = 7 };

typedef struct {
    const long *parents, *triangles, *matches;
    const double *relatives, *inverse_absolutes, *vertices, *weights, *us, *points;
    long bones, vertex_count, n, mirrored;
} Data;

static inline void multiply(In a, In b, Out out) {
    for (int i = 0; i < 4; i++)
        for (int j = 0; j < 4; j++) {
            double total = 0;
            for (int k = 0; k < 4; k++) total += a[4 * i + k] * b[4 * k + j];
            out[4 * i + j] = total;
        }
}

static inline void bone_transforms(In theta, const Data *data, Out transforms) {
    double *angles = EMPTY(2 * data->bones), *absolutes = EMPTY(16 * data->bones);
    for (long i = 0; i < 2 * data->bones; i++) angles[i] = 0;
    for (int finger = 0; finger < FINGERS; finger++) {
        int bone = 2 + 4 * finger, at = 6 + 4 * finger;
        angles[2 * bone] = theta[at], angles[2 * bone + 1] = theta[at + 1];
        angles[2 * bone + 2] = theta[at + 2], angles[2 * bone + 4] = theta[at + 3];
    }
    for (long bone = 0; bone < data->bones; bone++) {
        double cx = cos(angles[2 * bone]), sx = sin(angles[2 * bone]);
        double cz = cos(angles[2 * bone + 1]), sz = sin(angles[2 * bone + 1]);
        double turn[16] = {cz, -sz * cx, sz * sx, 0, sz, cz * cx, -cz * sx, 0, 0, sx, cx, 0, 0, 0, 0, 1};
        double relative[16], *absolute = absolutes + 16 * bone;
        if (data->parents[bone] < 0) {
            multiply(data->relatives + 16 * bone, turn, absolute);
        } else {
            multiply(data->relatives + 16 * bone, turn, relative);
            multiply(absolutes + 16 * data->parents[bone], relative, absolute);
        }
        multiply(absolute, data->inverse_absolutes + 16 * bone, transforms + 16 * bone);
    }
    free(angles), free(absolutes);
}

static inline void rotation_matrix(In vector, Out matrix) {
    double angle = sqrt(square(vector[0]) + square(vector[1]) + square(vector[2]));
    for (int i = 0; i < 9; i++) matrix[i] = i % 4 == 0;
    if (angle < 1e-4) return;
    double c = cos(angle), s = sin(angle);
    for (int i = 0; i < 3; i++)
        for (int j = 0; j < 3; j++)
            matrix[3 * i + j] = matrix[3 * i + j] * c + vector[i] * vector[j] * (1 - c) / square(angle);
    for (int i = 0; i < 3; i++) {
        int j = (i + 1) % 3, k = (i + 2) % 3;
        matrix[3 * k + j] += vector[i] * s / angle;
        matrix[3 * j + k] -= vector[i] * s / angle;
    }
}

static inline void skin(In theta, const Data *data, Out positions) {
    double *transforms = EMPTY(16 * data->bones), r[9];
    bone_transforms(theta, data, transforms);
    rotation_matrix(theta, r);
    for (long v = 0; v < data->vertex_count; v++) {
        double bx = data->vertices[3 * v], by = data->vertices[3 * v + 1];
        double bz = data->vertices[3 * v + 2], x = 0, y = 0, z = 0;
        for (long bone = 0; bone < data->bones; bone++) {
            double *t = transforms + 16 * bone, weight = data->weights[v * data->bones + bone];
            x += weight * (t[0] * bx + t[1] * by + t[2] * bz + t[3]);
            y += weight * (t[4] * bx + t[5] * by + t[6] * bz + t[7]);
            z += weight * (t[8] * bx + t[9] * by + t[10] * bz + t[11]);
        }
        if (data->mirrored) x = -x;
        for (int i = 0; i < 3; i++)
            positions[3 * v + i] = r[3 * i] * x + r[3 * i + 1] * y + r[3 * i + 2] * z + theta[3 + i];
    }
    free(transforms);
}

static void shifted(In variables, const Data *restrict data, Out errors) {
    Out positions = EMPTY(3 * data->vertex_count);
    skin(variables + 2, data, positions);
    for (long i = 0; i < data->n; i++) {
        const long *corners = data->triangles + 3 * data->matches[i];
        double u = data->us[2 * i] + variables[0], v = data->us[2 * i + 1] + variables[1];
        for (int j = 0; j < 3; j++) {
            double a = positions[3 * corners[0] + j], b = positions[3 * corners[1] + j];
            double c = positions[3 * corners[2] + j];
            errors[3 * i + j] = data->points[3 * i + j] - (u * a + v * b + (1 - u - v) * c);
        }
    }
    free(positions);
}

extern int enzyme_dupv;

void derivative(const Array *in, Out errors, Out jacobian) {
    Data data = {.us = in[1].data, .parents = in[2].data, .relatives = in[3].data,
                 .inverse_absolutes = in[4].data, .vertices = in[5].data, .weights = in[6].data,
                 .triangles = in[7].data, .mirrored = *(char *)in[8].data, .matches = in[9].data,
                 .points = in[10].data, .bones = in[2].shape[0], .vertex_count = in[5].shape[0],
                 .n = in[9].shape[0]};
    long rows = 3 * data.n;
    double variables[COLUMNS] = {0}, seeds[COLUMNS][COLUMNS] = {0};
    double *tangents = EMPTY(LANES * rows);
    memcpy(variables + 2, in[0].data, (COLUMNS - 2) * sizeof(double));
    for (int i = 0; i < COLUMNS; i++) seeds[i][i] = 1;
    for (int first = 0; first < COLUMNS; first += LANES) {
        __enzyme_fwddiff(shifted, enzyme_width, LANES, enzyme_dupv, sizeof seeds[0], variables,
                         seeds[first], CONST(&data), enzyme_dupv, rows * sizeof(double), errors,
                         tangents);
        for (long row = 0; row < rows; row++)
            for (int lane = 0; lane < LANES; lane++)
                jacobian[row * COLUMNS + first + lane] = tangents[lane * rows + row];
    }
    free(tangents);
}
