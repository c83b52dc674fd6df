/*
 * ChaCha over a flake, four blocks at a time, in 32-bit ARM's NEON. Word i of the state is in qi,
 * but for words 8 and 9, which stay on the stack and leave q8 and q9 as scratch. GCC makes half as
 * many instructions again of the same in C.
 */
    .syntax unified
    .arm
    .text

out     .req r0
in      .req r1
state   .req r2
rounds  .req r3
initial .req r4 @ the state, with each word in four lanes
stored  .req r5 @ words 8 and 9
left    .req r6
batches .req r7
cursor  .req ip

/* x = rotl(x ^ y), twice. */
.macro mix bits, x0, y0, x1, y1
  .if \bits == 16
    veor      \x0, \x0, \y0
    veor      \x1, \x1, \y1
    vrev32.16 \x0, \x0
    vrev32.16 \x1, \x1
  .else
    veor      q8, \x0, \y0
    veor      q9, \x1, \y1
    vshl.i32  \x0, q8, #\bits
    vshl.i32  \x1, q9, #\bits
    vsri.32   \x0, q8, #32 - \bits
    vsri.32   \x1, q9, #32 - \bits
  .endif
.endm

/* Half of each of four quarter rounds: those that have words 8, 9, 10 and 11 in their third row. */
.macro half_round d_bits, b_bits, a0, b0, d0, a1, b1, d1, a2, b2, d2, a3, b3, d3
    vadd.i32  \a0, \a0, \b0
    vadd.i32  \a1, \a1, \b1
    vadd.i32  \a2, \a2, \b2
    vadd.i32  \a3, \a3, \b3
    mix       \d_bits, \d0, \a0, \d1, \a1
    mix       \d_bits, \d2, \a2, \d3, \a3
    vld1.32   {q8, q9}, [stored :256]
    vadd.i32  q10, q10, \d2
    vadd.i32  q11, q11, \d3
    vadd.i32  q8, q8, \d0
    vadd.i32  q9, q9, \d1
    vst1.32   {q8, q9}, [stored :256]
    mix       \b_bits, \b0, q8, \b1, q9
    mix       \b_bits, \b2, q10, \b3, q11
.endm

.macro round words:vararg
    half_round 16, 12, \words
    half_round 8, 7, \words
.endm

/* Adds the initial state's next four words, and turns lanes into blocks. */
.macro finish_row t0, t1, x0, x1, x2, x3, high0, high1, low2, low3
    vld1.32   {\t0, \t1}, [cursor :256]!
    vadd.i32  \x0, \x0, \t0
    vadd.i32  \x1, \x1, \t1
    vld1.32   {\t0, \t1}, [cursor :256]!
    vadd.i32  \x2, \x2, \t0
    vadd.i32  \x3, \x3, \t1
    vtrn.32   \x0, \x1
    vtrn.32   \x2, \x3
    vswp      \high0, \low2
    vswp      \high1, \low3
.endm

/* XORs half a block, and moves on by `left` bytes. */
.macro emit t0, t1, x0, x1
    vld1.8    {\t0, \t1}, [in], left
    veor      \t0, \t0, \x0
    veor      \t1, \t1, \x1
    vst1.8    {\t0, \t1}, [out], left
.endm

    .balign 8
lane_numbers:
    .word 0, 1, 2, 3

    .global sb_chacha_flake_neon
    .hidden sb_chacha_flake_neon
    .type sb_chacha_flake_neon, %function
sb_chacha_flake_neon:
    push      {r4-r7}
    vpush     {q4-q7}
    sub       sp, sp, #256 + 32 + 32
    add       initial, sp, #31
    bic       initial, initial, #31
    add       stored, initial, #256

    mov       cursor, initial
  .rept 8
    vld2.32   {d0[], d2[]}, [state]!
    vmov      d1, d0
    vmov      d3, d2
    vst1.32   {q0, q1}, [cursor :256]!
  .endr
    adr       cursor, lane_numbers
    vld1.32   {q2}, [cursor]
    add       state, initial, #12 * 16 @ from here on, the counter
    mov       batches, #4096 / 256

.Lbatch: @ q2 is what to add to the counter
    vld1.32   {q0}, [state :128]
    vadd.i32  q0, q0, q2
    vst1.32   {q0}, [state :128]
    mov       cursor, initial
    vldm      cursor!, {q0-q7}
    vldm      cursor, {q8-q15}
    vst1.32   {q8, q9}, [stored :256]
    mov       left, rounds
.Ldouble_round:
    round     q0, q4, q12,  q1, q5, q13,  q2, q6, q14,  q3, q7, q15
    round     q2, q7, q13,  q3, q4, q14,  q0, q5, q15,  q1, q6, q12
    subs      left, left, #2
    bne       .Ldouble_round

    /* The first half of each block, which frees registers for the second. */
    mov       cursor, initial
    mov       left, #64
    finish_row q8, q9, q0, q1, q2, q3, d1, d3, d4, d6
    finish_row q8, q9, q4, q5, q6, q7, d9, d11, d12, d14
    emit      q8, q9, q0, q4
    emit      q8, q9, q1, q5
    emit      q8, q9, q2, q6
    emit      q8, q9, q3, q7
    sub       in, in, #256 - 32
    sub       out, out, #256 - 32
    vld1.32   {q8, q9}, [stored :256]
    finish_row q0, q1, q8, q9, q10, q11, d17, d19, d20, d22
    finish_row q0, q1, q12, q13, q14, q15, d25, d27, d28, d30
    emit      q0, q1, q8, q12
    emit      q0, q1, q9, q13
    emit      q0, q1, q10, q14
    emit      q0, q1, q11, q15
    sub       in, in, #32
    sub       out, out, #32

    vmov.i32  q2, #4
    subs      batches, batches, #1
    bne       .Lbatch

    add       sp, sp, #256 + 32 + 32
    vpop      {q4-q7}
    pop       {r4-r7}
    bx        lr
    .size sb_chacha_flake_neon, . - sb_chacha_flake_neon

    .section .note.GNU-stack, "", %progbits
