; Two tests end the loop, one of them at the top. It runs for the shorter of their counts.
; CHECK: icmp ne i64 %counter.next, %trips
define i32 @f(ptr %memory, i64 %a, i64 %b) {
entry:
  br label %top
top:
  %i = phi i64 [ 0, %entry ], [ %i.next, %body ]
  %j = phi i64 [ %b, %entry ], [ %j.next, %body ]
  %has.next = icmp slt i64 %i, %a
  br i1 %has.next, label %body, label %done
body:
  %p = getelementptr i64, ptr %memory, i64 %i
  store i64 %j, ptr %p
  %i.next = add nsw i64 %i, 1
  %j.next = add nsw i64 %j, -2
  %ran.out = icmp slt i64 %j.next, 0
  br i1 %ran.out, label %done, label %top
done:
  ret i32 0
}
