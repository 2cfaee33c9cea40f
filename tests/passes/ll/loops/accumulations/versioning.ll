; The stencil writes `n` elements on, so a test chooses between a gather and the plain loop.
; RUN: adjoint,simplify,accumulations x,y,out
; CHECK: %carried = phi double
; CHECK: icmp ult i64
; CHECK: .plain:
define i32 @f(ptr %x, ptr %y, ptr %out, i64 %n) {
entry:
  br label %loop
loop:
  %i = phi i64 [ 0, %entry ], [ %i.next, %loop ]
  %k = add nsw i64 %i, 1
  %at = add nsw i64 %i, %n
  %pa = getelementptr double, ptr %x, i64 %i
  %a = load double, ptr %pa
  %pb = getelementptr double, ptr %x, i64 %k
  %b = load double, ptr %pb
  %gap = fsub double %b, %a
  %to.gap = getelementptr double, ptr %x, i64 %at
  store double %gap, ptr %to.gap
  %i.next = add nuw nsw i64 %i, 1
  %i.done = icmp eq i64 %i.next, 5
  br i1 %i.done, label %exit, label %loop
exit:
  ret i32 0
}
