; A constant operand has no tangent, and emits nothing.
; RUN: tangent x,out
; CHECK: %total.tangent = phi double
; CHECK: %a.tangent = load double
; CHECK-COUNT-1: call double @revertase.scale.f64
; CHECK: define i32 @df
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
  %term = fmul double %a, %b
  %sum = fadd double %total, %term
  %next = add nsw i64 %i, 1
  %done = icmp eq i64 %next, %n
  br i1 %done, label %exit, label %loop
exit:
  store double %sum, ptr %out
  ret i32 0
}
