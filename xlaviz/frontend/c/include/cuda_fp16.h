#pragma once
#include <narrow_floats.h>

typedef _Float16 __half, half;
__XV_NARROW_FLOAT(__half, __half2, half)
typedef __half2 half2;
