; The local array's shadow is zero between iterations, and the derivative says so.
; RUN: independent-loops,adjoint,dead-arguments x,y,out
; RESULT: out
; CHECK: %i = phi
; CHECK: call void @llvm.memset
; CHECK-NOT: zero_shadow
define i32 @f(ptr %x, ptr %y, ptr %out, i64 %n) {
entry:
  %scratch = alloca [3 x double]
  br label %loop
loop:
  %i = phi i64 [ 0, %entry ], [ %i.next, %latch ]
  %total = phi double [ 0.0, %entry ], [ %sum, %latch ]
  %pb = getelementptr double, ptr %y, i64 %i
  %b = load double, ptr %pb
  br label %fill
fill:
  %k = phi i64 [ 0, %loop ], [ %k.next, %fill ]
  %pc = getelementptr double, ptr %x, i64 %k
  %c = load double, ptr %pc
  %e = fmul double %c, %b
  %to.e = getelementptr double, ptr %scratch, i64 %k
  store double %e, ptr %to.e
  %k.next = add nuw nsw i64 %k, 1
  %k.done = icmp eq i64 %k.next, 3
  br i1 %k.done, label %filled, label %fill
filled:
  br label %inner
inner:
  %j = phi i64 [ 0, %filled ], [ %j.next, %inner ]
  %part = phi double [ 1.0, %filled ], [ %more, %inner ]
  %pa = getelementptr double, ptr %scratch, i64 %j
  %a = load double, ptr %pa
  %more = fmul double %part, %a
  %j.next = add nuw nsw i64 %j, 1
  %j.done = icmp eq i64 %j.next, 3
  br i1 %j.done, label %latch, label %inner
latch:
  %sum = fadd double %total, %more
  %i.next = add nuw nsw i64 %i, 1
  %i.done = icmp eq i64 %i.next, %n
  br i1 %i.done, label %exit, label %loop
exit:
  store double %sum, ptr %out
  ret i32 0
}
