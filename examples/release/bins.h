// Shared by the kernel and the C host.
#pragma once

#define BINS 16384
#define GROUP_SIZE 64
