; `x` is stretched if `n` is 3. The loop that runs otherwise has a constant stride.
; RUN: adjoint,simplify,unit-strides x,y,out
; CHECK: mul i64 %{{.*}}, 8
; CHECK: .stretched:
define i32 @f(ptr %x, ptr %y, ptr %out, i64 %n) {
entry:
  %is.stretched = icmp eq i64 %n, 3
  %stride = select i1 %is.stretched, i64 0, i64 8
  %next = getelementptr i8, ptr %x, i64 %stride
  br label %loop
loop:
  %i = phi i64 [ 0, %entry ], [ %i.next, %latch ]
  %offset = mul i64 %i, %stride
  %pa = getelementptr i8, ptr %next, i64 %offset
  %a = load double, ptr %pa
  %is.chosen = fcmp ogt double %a, 0.0
  br i1 %is.chosen, label %chosen, label %latch
chosen:
  %square = fmul double %a, %a
  %to = getelementptr double, ptr %out, i64 %i
  store double %square, ptr %to
  br label %latch
latch:
  %i.next = add nuw nsw i64 %i, 1
  %i.done = icmp eq i64 %i.next, %n
  br i1 %i.done, label %exit, label %loop
exit:
  ret i32 0
}
