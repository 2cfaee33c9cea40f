; Each item stops when its own value is large, so the inner loop runs under a mask.
; CHECK: define internal void @df.groups(
; CHECK: phi <8 x i1>
; CHECK: fcmp olt <8 x double>
define i32 @f(ptr %x, ptr %y, ptr %out, i64 %n) {
entry:
  br label %item
item:
  %i = phi i64 [ 0, %entry ], [ %i.next, %finish ]
  %x.at = getelementptr double, ptr %x, i64 %i
  %xi = load double, ptr %x.at
  br label %step
step:
  %j = phi i64 [ 0, %item ], [ %j.next, %step ]
  %state = phi double [ 1.0, %item ], [ %new, %step ]
  %y.at = getelementptr double, ptr %y, i64 %j
  %yj = load double, ptr %y.at
  %product = fmul double %state, %xi
  %new = fadd double %product, %yj
  %j.next = add nuw nsw i64 %j, 1
  %is_small = fcmp olt double %new, 2.0
  %has_more = icmp slt i64 %j.next, %n
  %again = and i1 %is_small, %has_more
  br i1 %again, label %step, label %finish
finish:
  %out.at = getelementptr double, ptr %out, i64 %i
  store double %new, ptr %out.at
  %i.next = add nuw nsw i64 %i, 1
  %more = icmp slt i64 %i.next, %n
  br i1 %more, label %item, label %done
done:
  ret i32 0
}
