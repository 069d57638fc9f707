// __Tahiti__ in a comment does not test the macro.
#define IS_OLD __Hawaii__
#ifdef __Tahiti__ // note legacy-macro
#elif defined(__Pitcairn__) // note legacy-macro
#elif IS_OLD // note legacy-macro
#elif SOMETHING_ELSE || defined(__gfx803__)
#endif
#ifndef __Ellesmere__ // note legacy-macro
#endif
#if 0
#ifdef __Fiji__
#endif
#endif
__kernel void k(__global int *not__Tahiti__) {}
