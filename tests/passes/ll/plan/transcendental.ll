; RUN: tape-plan x,y,out
; CHECK: taped %e = call double @exp
; CHECK: costs more to recompute than to store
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
  %e = call double @exp(double %a)
  %term = fmul double %e, %b
  %sum = fadd double %total, %term
  %next = add nsw i64 %i, 1
  %done = icmp eq i64 %next, %n
  br i1 %done, label %exit, label %loop
exit:
  store double %sum, ptr %out
  ret i32 0
}
