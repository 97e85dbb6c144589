/* Copies under every mask that stays within one page, from each place at either end of it. */
#include <immintrin.h>
#include <stdio.h>
#include <sys/mman.h>

void copy_words(int *to, const int *from, __m256i mask);

static int *page_between_holes(void) {
    char *pages = mmap(0, 3 * 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mprotect(pages + 4096, 4096, PROT_READ | PROT_WRITE);
    return (int *)(pages + 4096);
}

int main(void) {
    int *from = page_between_holes(), *to = page_between_holes(), wrong = 0;
    for (int i = 0; i < 1024; i++) from[i] = i + 1;
    for (int start = -16; start < 1040; start = start == 16 ? 1000 : start + 1)
        for (int bits = 0; bits < 256; bits++) {
            __v8si mask;
            for (int k = 0; k < 8; k++) mask[k] = -(bits >> k & 1 && start + k >= 0 && start + k < 1024);
            copy_words(to + start, from + start, (__m256i)mask);
            for (int i = start < 0 ? 0 : start; i < start + 8 && i < 1024; i++) {
                wrong += to[i] != (mask[i - start] ? i + 1 : 0);
                to[i] = 0;
            }
        }
    printf("%d wrong\n", wrong);
}
