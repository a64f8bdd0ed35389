// Functions of a float, right to a few units in the last place. Vulkan promises far less of its
// own: its sine, for one, may be off by 2^-11.
const float kHalfPi = 1.57079632679;
const float kLn2 = 0.69314718056;
// The first has so few bits that its product with an exponent is exact.
const float kLn2High = 0.693359375;
const float kLn2Low = -2.12194440e-4;

float power_of_two(int n) { return intBitsToFloat((n + 127) << 23); }
// For any n that a finite result can have.
float scaled(float x, int n) {
  precise float result = x * power_of_two(n >> 1) * power_of_two(n - (n >> 1));
  return result;
}
float with_sign_of(float size, float x) {
  return uintBitsToFloat(floatBitsToUint(size) | (floatBitsToUint(x) & 0x80000000u));
}
bool is_finite(float x) { return abs(x) < INFINITY; }
float high_half(float x) { return uintBitsToFloat(floatBitsToUint(x) & 0xFFFFF000u); }

// c - a * b with no rounding to speak of, where the two nearly cancel. GLSL's fma need not fuse.
float residual(float c, float a, float b) {
  precise const float a1 = high_half(a), a2 = a - a1, b1 = high_half(b), b2 = b - b1;
  precise float result = c - a1 * b1 - a1 * b2 - a2 * b1 - a2 * b2;
  return result;
}

// The device's quotient and root may be two places off, and 6 / 3 must be 2.
float fn_div(float a, float b) {
  // The reciprocal of a huge divisor would be flushed to zero.
  const float shrink = abs(b) > 1e37 ? 0.125 : 1.0;
  precise const float top = a * shrink, bottom = b * shrink, rough = top / bottom;
  precise const float better = rough + residual(top, rough, bottom) / bottom;
  return is_finite(better) && rough != 0.0 && abs(top) > 1e-30 ? better : rough;
}
float fn_sqrt(float x) {
  const float rough = sqrt(x);
  precise const float better = rough + residual(x, rough, rough) / (2.0 * rough);
  return x < 0.0 ? NAN : is_finite(better) && x > 1e-30 ? better : rough;
}

// e^(high + low) = 2^n * (1 + result), by Taylor's series within ln(2) / 2 of zero.
float exp_parts(float high, float low, out int n) {
  const float whole = roundEven((high + low) * 1.44269504089);
  precise const float r = (high - whole * kLn2High) + (low - whole * kLn2Low);
  n = int(whole);
  float series = 1.0 / 5040 + r * (1.0 / 40320);
  series = 1.0 / 120 + r * (1.0 / 720 + r * series);
  series = 0.5 + r * (1.0 / 6 + r * (1.0 / 24 + r * series));
  return r + r * r * series;
}
float exp_parts(float x, out int n) { return exp_parts(clamp(x, -105.0, 90.0), 0.0, n); }
float fn_exp(float x) {
  int n;
  precise const float mantissa = 1.0 + exp_parts(x, n);
  return isnan(x) ? x : scaled(mantissa, n);
}
float fn_expm1(float x) {
  int n;
  const float part = exp_parts(x, n);
  if (isnan(x) || x == 0.0) return x;
  precise float result =
      abs(n) > 30 ? scaled(1.0 + part, n) - 1.0 : scaled(part, n) + (power_of_two(n) - 1.0);
  return result;
}

// ln(x) = n * ln(2) + result + low, by the series of atanh. For a positive, finite x.
float log_parts(float x, out int n, out float low) {
  int bits = floatBitsToInt(x);
  const int subnormal = bits < 0x00800000 ? 149 : 0;
  if (subnormal != 0) bits = floatBitsToInt(float(bits));
  n = (bits - 0x3F3504F3) >> 23;
  precise const float f = intBitsToFloat(bits - (n << 23)) - 1.0;
  n -= subnormal;
  precise const float sum = 2.0 + f, s = f / sum, z = s * s;
  precise const float lost = (residual(f, s, sum) - s * (f - (sum - 2.0))) / sum;
  const float tail = 1.0 / 3 + z * (1.0 / 5 + z * (1.0 / 7 + z * (1.0 / 9 + z * (1.0 / 11))));
  low = 2.0 * (lost + z * (lost + s * tail));
  return 2.0 * s;
}
float fn_log(float x) {
  int n;
  float low;
  const float part = log_parts(x, n, low);
  precise const float result = float(n) * kLn2High + (part + (low + float(n) * kLn2Low));
  return (floatBitsToUint(x) << 1) == 0 ? -INFINITY : x < 0.0 ? NAN : is_finite(x) ? result : x;
}
float fn_log1p(float x) {
  precise const float sum = 1.0 + x, lost = x - (sum - 1.0);
  return sum == 1.0 ? x : sum > 0.0 && is_finite(sum) ? fn_log(sum) + lost / sum : fn_log(sum);
}

// |x| = quadrant * pi / 2 + result. The bits of 2 / pi that matter are multiplied as integers.
float reduce_angle(float x, out uint quadrant) {
  const uint kBits[8] = {0u,          0xA2F9836Eu, 0x4E441529u, 0xFC2757D1u,
                         0xF534DDC0u, 0xDB629599u, 0x3C439041u, 0xFE5163ABu};
  quadrant = 0;
  if (abs(x) < 0.78) return abs(x);
  if (!is_finite(x)) return NAN;
  const uint bits = floatBitsToUint(abs(x));
  const u64 mantissa = (bits & 0x7FFFFFu) | 0x800000u;
  const uint first = (bits >> 23) - 120;
  u64 window[3];
  UNROLL for (int i = 0; i < 3; ++i) {
    window[i] = packUint2x32(uvec2(kBits[first / 32 + i + 1], kBits[first / 32 + i]));
    window[i] = window[i] << first % 32 >> 32;
  }
  const u64 turns =
      (mantissa * window[0] << 32) + mantissa * window[1] + (mantissa * window[2] >> 32);
  quadrant = uint((turns + (1ul << 61)) >> 62);
  return float(i64(turns << 2)) * (kHalfPi * power_of_two(-64));
}
float sine_in(uint quadrant, float r) {
  const float z = r * r;
  const float sine =
      r + r * z * (-1.0 / 6 + z * (1.0 / 120 + z * (-1.0 / 5040 + z * (1.0 / 362880))));
  const float tail = 1.0 / 24 + z * (-1.0 / 720 + z * (1.0 / 40320 - z * (1.0 / 3628800)));
  const float value = (quadrant & 1) == 0 ? sine : 1.0 + z * (z * tail - 0.5);
  return (quadrant & 2) == 0 ? value : -value;
}
float fn_sin(float x) {
  uint quadrant;
  const float r = reduce_angle(x, quadrant);
  return sine_in(quadrant + (floatBitsToInt(x) < 0 ? 2 : 0), r);
}
float fn_cos(float x) {
  uint quadrant;
  const float r = reduce_angle(x, quadrant);
  return sine_in(quadrant + 1, r);
}
float fn_tan(float x) { return fn_div(fn_sin(x), fn_cos(x)); }

float fn_atan(float x) {
  const float size = abs(x);
  const float eighths = size > 2.41421356 ? 2.0 : size > 0.41421356 ? 1.0 : 0.0;
  const float t = eighths == 2.0   ? -1.0 / size
                  : eighths == 1.0 ? (size - 1.0) / (size + 1.0)
                                   : size;
  float series = 0.0;
  UNROLL for (int k = 17; k > 1; k -= 2) series = t * t * (1.0 / k - series);
  return with_sign_of(eighths * (kHalfPi / 2) + (t - t * series), x);
}
float fn_asin(float x) {
  return abs(x) > 1.0 ? NAN : fn_atan(x / fn_sqrt((1.0 - x) * (1.0 + x)));
}
float fn_acos(float x) {
  return abs(x) > 1.0 ? NAN : 2.0 * fn_atan(fn_sqrt((1.0 - x) / (1.0 + x)));
}

// e^x / 2, which is finite for a little longer than e^x.
float half_exp(float x) {
  int n;
  precise const float mantissa = 1.0 + exp_parts(x, n);
  return scaled(mantissa, n - 1);
}
float fn_sinh(float x) {
  const float e = fn_expm1(abs(x));
  return with_sign_of(abs(x) > 10.0 ? half_exp(abs(x)) : 0.5 * (e + e / (e + 1.0)), x);
}
float fn_cosh(float x) {
  const float e = half_exp(abs(x));
  return isnan(x) ? x : e + 0.25 / e;
}
float fn_tanh(float x) {
  const float e = fn_expm1(2.0 * abs(x));
  return with_sign_of(abs(x) > 10.0 ? 1.0 : e / (e + 2.0), x);
}
float fn_asinh(float x) {
  const float size = abs(x);
  const bool large = size > 1e4;
  const float above_one = large ? size - 1.0 : size + size * size / (1.0 + sqrt(1.0 + size * size));
  return with_sign_of(fn_log1p(above_one) + (large ? kLn2 : 0.0), x);
}
float fn_acosh(float x) {
  precise const float t = x - 1.0;
  const bool large = x > 1e4;
  return x < 1.0 ? NAN : fn_log1p(large ? t : t + sqrt(t * (t + 2.0))) + (large ? kLn2 : 0.0);
}
float fn_atanh(float x) {
  const float size = abs(x);
  return size > 1.0 ? NAN : with_sign_of(0.5 * fn_log1p(2.0 * size / (1.0 - size)), x);
}

// For x >= 0, by a fit to erfc(x) * e^(x * x) that is off by 2e-8 of it.
float erfc_of_positive(float x) {
  const float kFit[11] = {4.02360104e-05, -2.97086107e-05, -0.000302347732, 0.000423117638,
                          0.00153384203,  -0.00324063798,  -0.0107533689,   0.0182212688,
                          0.139735928,    0.343580335,     0.510791354};
  const float t = 1.0 / (1.0 + 0.5 * x);
  float fit = 0.0;
  UNROLL for (int i = 0; i < 11; ++i) fit = fit * (2.0 * t - 1.0) + kFit[i];
  return fit * t * fn_exp(-x * x);
}
float fn_erf(float x) {
  // Taylor's series, nested by the ratio of each term to the one before.
  float series = 1.0;
  UNROLL for (int k = 10; k > 0; --k) {
    series = 1.0 - x * x * series * (float(2 * k - 1) / float(k * (2 * k + 1)));
  }
  return abs(x) < 0.9 ? 1.12837916710 * x * series
                      : with_sign_of(1.0 - erfc_of_positive(abs(x)), x);
}
float fn_gelu(float x) {
  const float tail = 0.5 * erfc_of_positive(abs(x) * 0.70710678119);
  return x * (x < 0.0 ? tail : 1.0 - tail);
}
float fn_sigmoid(float x) {
  const float small = fn_exp(-abs(x));
  return (x < 0.0 ? small : 1.0) / (1.0 + small);
}

float fn_pow(float x, float y) {
  const bool whole = floor(y) == y;
  // Small whole powers of small whole numbers come out exactly.
  if (whole && abs(y) <= (floor(x) == x && y > 0.0 ? 16.0 : 2.0)) {
    precise float result = 1.0, factor = x;
    UNROLL for (int bit = 0; bit < 5; ++bit) {
      if ((int(abs(y)) >> bit & 1) != 0) result *= factor;
      factor *= factor;
    }
    return y < 0.0 ? fn_div(1.0, result) : result;
  }
  const float size = abs(x);
  if (x == 1.0 || (size == 1.0 && isinf(y))) return 1.0;
  if (isnan(x) || isnan(y) || (x < 0.0 && !whole && is_finite(x))) return NAN;
  float result = (size > 1.0) == (y > 0.0) ? INFINITY : 0.0;
  int n;
  float low;
  const float part = log_parts(size, n, low);
  if (size > 0.0 && is_finite(size) && abs(y * (float(n) * kLn2 + part)) < 110.0) {
    // The whole part of y * n goes straight to the exponent, so its size costs no precision.
    precise const float high = high_half(y) * float(n), twos = roundEven(high);
    precise const float rest = (high - twos) + (y - high_half(y)) * float(n);
    precise const float most = y * part, least = y * low - residual(most, y, part) + rest * kLn2;
    int more;
    precise const float mantissa = 1.0 + exp_parts(most, least, more);
    result = scaled(mantissa, int(twos) + more);
  }
  return whole && fract(0.5 * y) == 0.5 ? with_sign_of(result, x) : result;
}

// Exact, by long division of the mantissas.
float fn_rem(float a, float b) {
  if (!is_finite(a) || isnan(b) || b == 0.0) return NAN;
  if (abs(a) < abs(b)) return a;
  const uvec2 bits = floatBitsToUint(abs(vec2(a, b)));
  const ivec2 exponents = ivec2(max(bits >> 23, 1));
  const uvec2 mantissas = bits - (uvec2(exponents - 1) << 23);
  u64 rest = mantissas.x % mantissas.y;
  for (int left = exponents.x - exponents.y; left > 0; left -= 32) {
    rest = (rest << min(left, 32)) % mantissas.y;
  }
  return with_sign_of(scaled(float(uint(rest)), exponents.y - 150), a);
}
