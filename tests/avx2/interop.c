// Calls the functions of interop.clif, and is called back by them.
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unwind.h>

typedef int32_t ints __attribute__((vector_size(32)));
typedef int32_t half __attribute__((vector_size(16)));
typedef float floats __attribute__((vector_size(32)));
typedef struct { int32_t lanes[8]; } structure;

static void check(int holds, const char *what) {
  if (!holds) fprintf(stderr, "wrong: %s\n", what), exit(1);
}
#define SAME(a, b) (__builtin_reduce_and((a) == (b)) != 0)

#define MANY                                                                                   \
  ints a, ints b, ints c, ints d, ints e, ints f, ints g, ints h, ints i, ints j, double x,    \
      double y, long k, long l, long m, long n, long o, long p, long q, signed char small,     \
      __int128 large, floats last

floats ours_scale(floats a, float b, half c);
ints ours_reverse_arguments(MANY);
ints ours_across_call(ints a, const int32_t *six, void (*callee)(int32_t *slot));
int64_t ours_table(int32_t index);
structure ours_structure(ints a);

const int64_t theirs_numbers[] = {11, 22};
static const ints counting = {0, 1, 2, 3, 4, 5, 6, 7};
static const floats halves = {0.5f, 1.5f, 2.5f, 3.5f, 4.5f, 5.5f, 6.5f, 7.5f};
static const int32_t six[] = {1, 20, 300, 4000, 50000, 600000};

// Every argument counts for something else in each position.
__attribute__((noinline)) ints theirs_weigh(MANY) {
  ints vectors[] = {a, b, c, d, e, f, g, h, i, j, (ints)last}, sum = {0};
  long scalars[] = {x, y, k, l, m, n, o, p, q, small, large, large >> 64};
  for (int at = 0; at < 11; at++) sum = sum * 31 + vectors[at];
  for (int at = 0; at < 12; at++) sum = sum * 31 + (int32_t)scalars[at];
  return sum;
}

static void arguments_arrive(void) {
#define V(k) (counting * (k + 1) + k)
  __int128 large = (__int128)77 << 64 | 88;
  ints ours = ours_reverse_arguments(V(0), V(1), V(2), V(3), V(4), V(5), V(6), V(7), V(8), V(9),
                                     10, 11, 12, 13, 14, 15, 16, 17, 18, -19, large, halves);
  ints theirs = theirs_weigh(V(9), V(8), V(7), V(6), V(5), V(4), V(3), V(2), V(1), V(0),
                             11, 10, 18, 17, 16, 15, 14, 13, 12, -19, large, halves);
  check(SAME(ours, theirs), "arguments in memory");
  check(SAME(ours_scale(halves, 2, (half){9, 9, 9, 3}), halves * 5), "a fixed vector");
  check(ours_structure(counting).lanes[7] == 7, "a structure");
}

static void overwrite_registers(int32_t *slot) {
  check((uintptr_t)slot % 64 == 0, "the slot's alignment");
  memset(slot, 0, 70000);
  asm volatile("vzeroall\n.irp r,rax,rcx,rdx,rsi,rdi,r8,r9,r10,r11\nmov $-1, %%\\r\n.endr" ::
                   : "rax", "rcx", "rdx", "rsi", "rdi", "r8", "r9", "r10", "r11");
}

// Calls ours_across_call with 1 to 5 in the registers that it must keep. Gives their sum after.
long sum_kept_registers(const int32_t *six, void (*callee)(int32_t *slot));
asm(".text\nsum_kept_registers: .cfi_startproc\n"
    ".set value, 1\n"
    ".irp r,rbx,r12,r13,r14,r15\n push %\\r\n .cfi_adjust_cfa_offset 8\n .cfi_rel_offset %\\r, 0\n"
    "mov $value, %\\r\n .set value, value + 1\n .endr\n"
    "call ours_across_call\n xor %eax, %eax\n"
    ".irp r,r15,r14,r13,r12,rbx\n add %\\r, %rax\n pop %\\r\n .endr\n"
    "ret\n .cfi_endproc");

static void registers_are_kept(void) {
  ints some = {9, 0, 9, 0, 0, 9, 0, 9}, expected = {9, 654321, 9, 654321, 654321, 9, 654321, 9};
  check(SAME(ours_across_call(some, six, overwrite_registers), expected), "values across a call");
  check(sum_kept_registers(six, overwrite_registers) == 15, "the caller's registers");
}

static void symbols_and_tables_resolve(void) {
  check(ours_table(0) == 22, "a symbol with an offset");
  check(ours_table(1) == (int64_t)ours_scale, "a function's address");
  check(ours_table(2) == 0x123456789abc && ours_table(-1) == 0x123456789abc, "a table's default");
}

static int frames_found;

static _Unwind_Reason_Code visit(struct _Unwind_Context *frame, void *unused) {
  if (_Unwind_GetRegionStart(frame) != (uintptr_t)sum_kept_registers) return _URC_NO_REASON;
  static const int dwarf_numbers[] = {3, 12, 13, 14, 15};
  for (int at = 0; at < 5; at++)
    check(_Unwind_GetGR(frame, dwarf_numbers[at]) == at + 1, "an unwound register");
  frames_found++;
  return _URC_END_OF_STACK;
}

static void unwind(int32_t *slot) { _Unwind_Backtrace(visit, NULL); }

int main(void) {
  arguments_arrive();
  registers_are_kept();
  symbols_and_tables_resolve();
  sum_kept_registers(six, unwind);
  printf("all agree, and %d frame unwinds\n", frames_found);
}
