#pragma once
#include <narrow_floats.h>

typedef __bf16 __nv_bfloat16, nv_bfloat16;
__XV_NARROW_FLOAT(__nv_bfloat16, __nv_bfloat162, bfloat16)
typedef __nv_bfloat162 nv_bfloat162;
