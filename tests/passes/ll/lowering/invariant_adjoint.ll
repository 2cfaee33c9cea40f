; The adjoint of y[0] is summed in a register, and the loop then runs upwards.
; RUN: adjoint,simplify,accumulations x,y,out
; CHECK: .reverse{{.*}}:
; CHECK: %sum{{.*}} = phi double
; CHECK: .up = add
; GRADIENT: sum(x) * y[0]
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
  %first = load double, ptr %y
  %term = fmul double %a, %first
  %sum = fadd double %total, %term
  %next = add nsw i64 %i, 1
  %done = icmp eq i64 %next, %n
  br i1 %done, label %exit, label %loop
exit:
  store double %sum, ptr %out
  ret i32 0
}
