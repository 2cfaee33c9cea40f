; Two overwritten inputs are needed only as their difference, so that is what is taped.
; RUN: tape-plan x,y,out
; CHECK: @f: tapes 1 per iteration
; CHECK: taped %gap = fsub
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
  %gap = fsub double %a, %b
  %term = fmul double %gap, %gap
  store double 0.0, ptr %px
  store double 0.0, ptr %py
  %sum = fadd double %total, %term
  %next = add nsw i64 %i, 1
  %done = icmp eq i64 %next, %n
  br i1 %done, label %exit, label %loop
exit:
  store double %sum, ptr %out
  ret i32 0
}
