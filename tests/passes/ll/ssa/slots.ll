; One phi: `same` never changes, `unread` is dead round the loop, and `unset` is never stored.
; CHECK-NOT: alloca
; CHECK-COUNT-1: phi
; CHECK: freeze i64 undef
; CHECK: store i64 %b, ptr %memory
define i32 @f(ptr %memory, i64 %a, i64 %b) {
entry:
  %i = alloca i64
  %same = alloca i64
  %unread = alloca i64
  %unset = alloca i64
  store i64 0, ptr %i
  store i64 %b, ptr %same
  br label %loop
loop:
  %old = load i64, ptr %i
  %new = add i64 %old, 1
  store i64 %new, ptr %i
  %kept = load i64, ptr %same
  store i64 %kept, ptr %same
  %ignored = load i64, ptr %unread
  store i64 %new, ptr %unread
  %more = icmp slt i64 %new, %a
  br i1 %more, label %loop, label %done
done:
  %nothing = load i64, ptr %unset
  %frozen = freeze i64 %nothing
  %last = load i64, ptr %same
  store i64 %last, ptr %memory
  %count = load i64, ptr %i
  %status = trunc i64 %count to i32
  ret i32 %status
}
