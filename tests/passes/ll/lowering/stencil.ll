; Neighbouring accumulations become one, with the leading amount carried in a register.
; RUN: adjoint,simplify,accumulations x,y,out
; CHECK: %carried = phi double
; CHECK: !llvm.loop
; CHECK: llvm.loop.parallel_accesses
; GRADIENT: sum((x[1:] - x[:-1]) * y[:-1])
declare double @exp(double)
define i32 @f(ptr %x, ptr %y, ptr %out, i64 %n) {
entry:
  br label %loop
loop:
  %i = phi i64 [ 0, %entry ], [ %next, %loop ]
  %total = phi double [ 0.0, %entry ], [ %sum, %loop ]
  %px = getelementptr double, ptr %x, i64 %i
  %py = getelementptr double, ptr %y, i64 %i
  %a = load double, ptr %px
  %b = load double, ptr %py
  %pc = getelementptr double, ptr %px, i64 1
  %c = load double, ptr %pc
  %gap = fsub double %c, %a
  %term = fmul double %gap, %b
  %sum = fadd double %total, %term
  %next = add nsw i64 %i, 1
  %done = icmp eq i64 %next, 5
  br i1 %done, label %exit, label %loop
exit:
  store double %sum, ptr %out
  ret i32 0
}
