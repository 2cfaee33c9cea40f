; `if a or b` shares its body, so no one branch decides how the last block is entered.
; CHECK: body:
; CHECK: done:
; CHECK-NEXT: phi i32
define i32 @f(ptr %memory, i64 %a, i64 %b) {
entry:
  %first = icmp sgt i64 %a, 2
  br i1 %first, label %body, label %second.test
second.test:
  %second = icmp sgt i64 %b, 2
  br i1 %second, label %body, label %done
body:
  store double 0.0, ptr %memory
  br label %done
done:
  %status = phi i32 [ 0, %second.test ], [ -2, %body ]
  ret i32 %status
}
