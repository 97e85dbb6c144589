/* Runs each case, and prints the cells that did not arrive. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CONVENTION_system_v
#define CONVENTION_windows_fastcall __attribute__((ms_abi))

typedef int fixed __attribute__((vector_size(16)));

_Alignas(64) signed char sent[256][64], seen[256][64];

#ifdef __aarch64__
#include <arm_sve.h>

typedef svint32_t scalable;
#define VECTOR_BYTES svcntb()
#define load_mask(cell) svcmpne(svptrue_b8(), *(svint8_t *)(cell), 0)
#define store_mask(cell, mask) (*(svint8_t *)(cell) = svdup_s8_z(mask, -1))

/* A plain function keeps only the low 64 bits of z8-z15, and a write to those clears the rest. */
__asm__(".text\n.globl overwrite\noverwrite:\n"
        ".irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15\n mov x\\n, #-7\n pfalse p\\n\\().b\n.endr\n"
        ".irp n,0,1,2,3,4,5,6,7,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31\n"
        " dup z\\n\\().b, #-7\n.endr\n"
        ".irp n,8,9,10,11,12,13,14,15\n fmov d\\n, d\\n\n.endr\n"
        "ret");
#else
#define VECTOR_BYTES 32
typedef int scalable __attribute__((vector_size(VECTOR_BYTES)));

__asm__(".text\n.globl overwrite\noverwrite:\n"
        ".irp r,rax,rcx,rdx,rsi,rdi,r8,r9,r10,r11\n mov $-7, %\\r\n.endr\n"
        "vzeroall\nret");
#endif

struct test {
    int seed;
    void (*first)(void);
    /* A letter for each cell: its size as a digit, or `q` for 16, `v` for a vector, `m` for a mask. */
    const char *cells;
};
extern const struct test tests[];

int main(void) {
    const struct test *test;
    for (test = tests; test->first; test++) {
        for (int i = 0; test->cells[i]; i++)
            for (int k = 0; k < 64; k++) sent[i][k] = test->cells[i] == 'm' ? -(rand() & 1) : rand();
        memset(seen, 0x55, sizeof seen);
        test->first();
        for (int i = 0; test->cells[i]; i++) {
            char kind = test->cells[i];
            size_t size = kind == 'q' ? 16 : kind <= '9' ? kind - '0' : VECTOR_BYTES;
            if (memcmp(sent[i], seen[i], size)) printf("seed %d: cell %d (%c)\n", test->seed, i, kind);
        }
    }
    printf("%d cases\n", (int)(test - tests));
}
