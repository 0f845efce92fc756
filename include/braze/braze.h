// All of Braze's C++ API.
#pragma once

#include "braze/cache.h"
#include "braze/call.h"
#include "braze/compile.h"
#include "braze/cuda.h"
#include "braze/dtype.h"
#include "braze/error.h"
#include "braze/explain.h"
#include "braze/graph.h"
#include "braze/log.h"
#include "braze/memory.h"
#include "braze/ops.h"
#include "braze/reference.h"
#include "braze/replay.h"
#include "braze/size.h"
#include "braze/tensor.h"
