; A pointer, a narrow index and a count that runs down all give way to the counter.
; CHECK: %counter = phi i64 [ 0,
; CHECK-NEXT: %sum = phi double
; CHECK-NOT: phi
; CHECK: getelementptr inbounds i8, ptr %memory
; CHECK: trunc nsw i64
; CHECK: icmp ne i64 %counter.next, %trips
define i32 @f(ptr %memory, i64 %a, i64 %b) {
entry:
  br label %loop
loop:
  %left = phi i64 [ %a, %entry ], [ %left.next, %loop ]
  %p = phi ptr [ %memory, %entry ], [ %p.next, %loop ]
  %j = phi i32 [ 16, %entry ], [ %j.next, %loop ]
  %sum = phi double [ 0.0, %entry ], [ %sum.next, %loop ]
  %q = getelementptr double, ptr %memory, i32 %j
  %x = load double, ptr %p
  %y = load double, ptr %q
  %product = fmul fast double %x, %y
  %sum.next = fadd fast double %sum, %product
  %p.next = getelementptr inbounds double, ptr %p, i64 1
  %j.next = add nsw i32 %j, 1
  %left.next = add nsw i64 %left, -1
  %more = icmp sgt i64 %left, 1
  br i1 %more, label %loop, label %done
done:
  store double %sum.next, ptr %p.next
  ret i32 %j
}
