// The kernel of lms_with_cuda.py, which defines the upper-case size macros.
typedef unsigned long long u64;
__device__ u64 next_bits(u64 &state) {
  u64 z = state += 0x9E3779B97F4A7C15ull;
  z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9ull;
  z = (z ^ z >> 27) * 0x94D049BB133111EBull;
  return z ^ z >> 31;
}
__device__ float to_uniform(unsigned bits) { return (bits + 0.5f) * 0x1p-32f; }
__device__ float draw_normal(u64 &state) {
  u64 bits = next_bits(state);
  return sqrtf(fmaxf(-2 * logf(to_uniform(bits >> 32)), 0.f)) * cosf(6.2831853f * to_uniform(bits));
}
extern "C" __global__ void run_lms(int steps, const float *rhos, const float *optima,
                                   const float *step_sizes, float *totals) {
  int replica = blockIdx.x * blockDim.x + threadIdx.x;
  u64 state = replica;
  state = next_bits(state);
  int regime = next_bits(state) % REGIME_COUNT;
  float weights[SETTING_COUNT][TAP_COUNT] = {}, inputs[TAP_COUNT];
  for (int step = 1; step <= steps; step++) {
    float output = 0.1f * draw_normal(state);
    for (int k = 0; k < TAP_COUNT; k++)
      output += (inputs[k] = draw_normal(state)) * optima[regime * TAP_COUNT + k];
#pragma unroll
    for (int s = 0; s < SETTING_COUNT; s++) {
      float error = output;
      for (int k = 0; k < TAP_COUNT; k++) error -= weights[s][k] * inputs[k];
      for (int k = 0; k < TAP_COUNT; k++) weights[s][k] += step_sizes[s] * error * inputs[k];
    }
    if (to_uniform(next_bits(state)) < rhos[replica])
      regime = (regime + 1 + next_bits(state) % (REGIME_COUNT - 1)) % REGIME_COUNT;
    if (step % MEASUREMENT_INTERVAL == 0 && 2 * step > steps)
#pragma unroll
      for (int s = 0; s < SETTING_COUNT; s++) {
        float total = 0;
        for (int k = 0; k < TAP_COUNT; k++) {
          float deviation = weights[s][k] - optima[regime * TAP_COUNT + k];
          total += deviation * deviation;
        }
        totals[replica * SETTING_COUNT + s] += total;
      }
  }
}
