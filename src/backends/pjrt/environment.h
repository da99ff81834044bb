#pragma once

#include "support/environment.h"
