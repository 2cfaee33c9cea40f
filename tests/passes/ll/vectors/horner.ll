; A polynomial for each item. The items' own elements are vectors, and the coefficients scalars.
; CHECK: call void @df.groups(
; CHECK: define internal void @df.groups(
; CHECK: load <8 x double>
; CHECK: store <8 x double>
; CHECK: load double
; CHECK: fmul <8 x double>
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
  %again = icmp slt i64 %j.next, %n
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
