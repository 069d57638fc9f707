// size_t and ptrdiff_t come from the device header.
#pragma once

#ifndef NULL
#define NULL __null
#endif
#define offsetof(type, member) __builtin_offsetof(type, member)
