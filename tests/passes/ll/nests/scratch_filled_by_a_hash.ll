; A hash wraps around, so it does not have the sign of its factors.
; CHECK: `tmp` may carry values between iterations
define i32 @f(ptr %tmp, ptr %out, i64 %n, i64 %limit) {
entry:
  br label %i.loop
i.loop:
  %i = phi i64 [ 0, %entry ], [ %i.next, %use ]
  %hash = mul i64 %i, 6364136223846793005
  %fills = icmp sgt i64 %hash, -1
  br i1 %fills, label %fill, label %use
fill:
  %value = sitofp i64 %i to double
  store double %value, ptr %tmp
  br label %use
use:
  %v = load double, ptr %tmp
  %item = getelementptr double, ptr %out, i64 %i
  store double %v, ptr %item
  %i.next = add nuw nsw i64 %i, 1
  %i.more = icmp slt i64 %i.next, %n
  br i1 %i.more, label %i.loop, label %i.done
i.done:
  ret i32 0
}
