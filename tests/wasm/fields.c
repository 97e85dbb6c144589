// Loops whose bounds, pointers and counters stay in memory, because a store might change them.
#include "../loops/case.h"

typedef struct { usize n, count; u32 limit; u8 *bytes; } State;

// Fills in the state at `c`, and runs a loop that is not told its values.
#define LOOP(name, body)                                                \
  static void NOINLINE name##_inner(u32 *a, u32 *b, State *s) { body; } \
  CASE(name, u32, u32, State, n) {                                      \
    *c = (State){n, 0, 1u << 31, (u8 *)a};                              \
    name##_inner(a, b, c);                                               \
    return c->count;                                                    \
  }
#define EACH for (usize i = 0; i < s->n; i++)

LOOP(bound, EACH a[i] = b[i] * 3)
LOOP(bound_after_some_stores, EACH if (b[i] < s->limit) a[i] = b[i])
LOOP(pointer, EACH s->bytes[i] = b[i] >> 3)
LOOP(moving_pointer, EACH *s->bytes++ = b[i])
LOOP(position, EACH s->bytes[s->count++] = b[i])
LOOP(selection, EACH if (b[i] < s->limit) a[s->count++] = i)
LOOP(search, while (b[s->count] >> 23 != 0x76) s->count++)
