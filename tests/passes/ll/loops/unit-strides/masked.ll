; If `x` is stretched, it is read once, and its adjoint is summed in a register. Otherwise both are
; conditional accesses of unit stride, whose scopes spare them LLVM's tests for overlap.
; RUN: adjoint,simplify,unit-strides,accumulations,expand x,y,out
; CHECK: .stretched:
; CHECK: %sum{{.*}} = phi double
; CHECK: moving{{.*}}:
; CHECK-NEXT: load double{{.*}}!alias.scope
define i32 @f(ptr %x, ptr %y, ptr %out, i64 %n) {
entry:
  %is.stretched = icmp eq i64 %n, 3
  %stride = select i1 %is.stretched, i64 0, i64 8
  br label %loop
loop:
  %i = phi i64 [ 0, %entry ], [ %i.next, %loop ]
  %offset = mul i64 %i, %stride
  %from = getelementptr i8, ptr %x, i64 %offset
  %a = load double, ptr %from
  %square = fmul double %a, %a
  %to = getelementptr double, ptr %out, i64 %i
  store double %square, ptr %to
  %i.next = add nuw nsw i64 %i, 1
  %i.done = icmp eq i64 %i.next, %n
  br i1 %i.done, label %exit, label %loop
exit:
  ret i32 0
}
