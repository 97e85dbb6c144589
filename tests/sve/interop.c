// Calls the functions of interop.clif, and is called back by them.
#include <arm_sve.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unwind.h>

#define CHECK(condition) \
  if (!(condition)) printf("line %d: %s\n", __LINE__, #condition), exit(1)
#define EQUAL(a, b) !svptest_any(svptrue_b8(), svcmpne(svptrue_b8(), a, b))
#define NOINLINE __attribute__((noinline))

#define FIVE(f) f(0), f(1), f(2), f(3), f(4)
#define NINE(f) FIVE(f), f(5), f(6), f(7), f(8)
#define VECTOR(k) svint32_t v##k
#define MASK(k) svbool_t m##k
#define DOUBLE(k) double d##k
#define INTEGER(k) int64_t i##k
#define MANY NINE(VECTOR), FIVE(MASK), NINE(DOUBLE), NINE(INTEGER)

svint8_t ours_select(svbool_t mask, svint8_t a, svint8_t b);
svbool_t ours_greater(svint32_t a, svint32_t b);
svint32_t ours_reverse_arguments(MANY);
svint32_t ours_across_call(svint32_t a, svbool_t keep, void (*callee)(char *slot));
int64_t ours_crowded(int64_t *numbers);

static void vectors_and_masks_pass(void) {
  svbool_t some = svwhilelt_b8(0, 11);
  svint8_t a = svindex_s8(1, 1), b = svindex_s8(-1, -3);
  CHECK(EQUAL(ours_select(some, a, b), svsel(some, a, b)));
  CHECK(svcntp_b32(svptrue_b32(), ours_greater(svdup_s32(3), svindex_s32(0, 1))) == 3);
}

// Every argument counts for something else in each position.
NOINLINE svint32_t theirs_weigh(MANY) {
  svbool_t all = svptrue_b8();
  svint32_t sum = svdup_s32(0);
#define WEIGH(term) sum = svadd_x(all, svmul_x(all, sum, 31), term)
#define WEIGH_VECTOR(k) WEIGH(v##k)
#define WEIGH_MASK(k) WEIGH((int32_t)svcntp_b8(all, m##k))
#define WEIGH_SCALARS(k) WEIGH((int32_t)d##k), WEIGH((int32_t)i##k)
  NINE(WEIGH_VECTOR), FIVE(WEIGH_MASK), NINE(WEIGH_SCALARS);
  return sum;
}

static void arguments_in_memory_pass(void) {
#define V(k) svindex_s32(k, k + 1)
#define M(k) svwhilelt_b8(0, 2 + 3 * (k))
#define D(k) 100.0 + (k)
#define I(k) 1000 + (k)
#define V_BACK(k) V((8 - k))
#define M_BACK(k) M(4 - k)
#define D_BACK(k) D(8 - k)
#define I_BACK(k) I(8 - k)
  CHECK(EQUAL(ours_reverse_arguments(NINE(V), FIVE(M), NINE(D), NINE(I)),
              theirs_weigh(NINE(V_BACK), FIVE(M_BACK), NINE(D_BACK), NINE(I_BACK))));
}

#define SIXTEEN "0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15"
#define KEPT_Z "8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23"
#define KEPT_P "4,5,6,7,8,9,10,11,12,13,14,15"

// Overwrites all that a plain function may: of z8-z15, it puts back only the low 64 bits.
static void overwrite_registers(char *slot) {
  CHECK((uintptr_t)slot % 64 == 0);
  memset(slot, 0xaa, 70000);
  asm volatile(".irp n," SIXTEEN "\n pfalse p\\n\\().b\n .endr\n"
               ".irp n," SIXTEEN ",16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31\n"
               "mov z\\n\\().b, #0x55\n .endr" ::
                   : "d8", "d9", "d10", "d11", "d12", "d13", "d14", "d15");
}

// Calls ours_across_call with each register that it must keep holding that register's number.
// Gives the count of lanes in them that differ afterwards.
int64_t count_lost_lanes(void (*callee)(char *slot));
asm(".global count_lost_lanes\n"
    "count_lost_lanes: .cfi_startproc\n"
    "stp x29, x30, [sp, #-80]!\n .cfi_def_cfa_offset 80\n .cfi_offset x29, -80\n .cfi_offset x30, -72\n"
    "stp d8, d9, [sp, #16]\n stp d10, d11, [sp, #32]\n stp d12, d13, [sp, #48]\n stp d14, d15, [sp, #64]\n"
    ".irp n," KEPT_Z "\n mov z\\n\\().b, #\\n\n .endr\n"
    ".irp n," KEPT_P "\n mov x1, #\\n\n whilelo p\\n\\().b, xzr, x1\n .endr\n"
    "bl ours_across_call\n"
    "mov x0, #0\n ptrue p0.b\n"
    ".irp n," KEPT_Z "\n mov z0.b, #\\n\n cmpne p1.b, p0/z, z0.b, z\\n\\().b\n incp x0, p1.b\n .endr\n"
    ".irp n," KEPT_P "\n mov x1, #\\n\n whilelo p1.b, xzr, x1\n"
    "eor p1.b, p0/z, p1.b, p\\n\\().b\n incp x0, p1.b\n .endr\n"
    "ldp d8, d9, [sp, #16]\n ldp d10, d11, [sp, #32]\n ldp d12, d13, [sp, #48]\n ldp d14, d15, [sp, #64]\n"
    "ldp x29, x30, [sp], #80\n ret\n .cfi_endproc");

static void registers_are_kept(void) {
  svint32_t a = svindex_s32(1, 1);
  svbool_t keep = svwhilelt_b32(0, 3);
  CHECK(EQUAL(ours_across_call(a, keep, overwrite_registers), svsel(keep, a, svneg_x(svptrue_b8(), a))));
  CHECK(count_lost_lanes(overwrite_registers) == 0);
}

static void doubles_are_kept(void) {
  static int64_t numbers[16 * 16 + 3];
  for (size_t i = 0; i < sizeof numbers / sizeof *numbers; i++) numbers[i] = 1;
  register double first asm("d8") = 8.0, last asm("d15") = 15.0;
  asm volatile("" : "+w"(first), "+w"(last));
  CHECK(ours_crowded(numbers) == 4 * (int64_t)svcntb());
  asm volatile("" : "+w"(first), "+w"(last));
  CHECK(first == 8.0 && last == 15.0);
}

static int frames_found;

static _Unwind_Reason_Code visit(struct _Unwind_Context *frame, void *unused) {
  enum { DWARF_D8 = 72, DWARF_D15 = 79 };
  if (_Unwind_GetRegionStart(frame) != (uintptr_t)count_lost_lanes) return _URC_NO_REASON;
  CHECK(_Unwind_GetGR(frame, DWARF_D8) == 0x0808080808080808);
  CHECK(_Unwind_GetGR(frame, DWARF_D15) == 0x0f0f0f0f0f0f0f0f);
  frames_found++;
  return _URC_END_OF_STACK;
}

static void unwind(char *slot) { _Unwind_Backtrace(visit, NULL); }

static void scalable_frames_unwind(void) {
  count_lost_lanes(unwind);
  CHECK(frames_found == 1);
}

int main(void) {
  vectors_and_masks_pass();
  arguments_in_memory_pass();
  registers_are_kept();
  doubles_are_kept();
  scalable_frames_unwind();
  printf("all agree at %d bytes\n", (int)svcntb());
}
