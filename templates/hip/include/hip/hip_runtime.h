// The device header has the declarations. An installation's hip_runtime.h also includes these C headers.
#pragma once

#include <assert.h>
#include <limits.h>
#include <math.h>
#include <stddef.h>
#include <stdint.h>
